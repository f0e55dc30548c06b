"""Building a model from timm, from torchvision or from the user's own code."""

import copy
import inspect
import math
from dataclasses import replace
from http.client import HTTPException
from pathlib import PurePath
from types import FunctionType
from typing import Any

import torch
from torch import nn

from robustcheck.data.labels import Classes, imagenet_classes
from robustcheck.errors import RobustcheckError, unknown
from robustcheck.models.checkpoints import AUXILIARY_HEADS, Checkpoint
from robustcheck.models.huggingface import load_huggingface
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.preprocessing import Preprocessing, pair
from robustcheck.models.runtimes import Function, load_onnx
from robustcheck.models.spec import Model
from robustcheck.models.weight_files import WeightFiles
from robustcheck.settings import Settings
from robustcheck.usercode import is_library_class
from robustcheck.wording import keywords


def load_model(spec: Model, settings: Settings, device: torch.device) -> LoadedModel:
    files = WeightFiles(spec.files(settings))
    checkpoint = None if spec.checkpoint is None else Checkpoint(settings.path(spec.checkpoint), spec.name)
    # Initialising weights draws from the global generator, which is the user's.
    with torch.random.fork_rng(devices=[]):
        model = _build(spec, settings, device, checkpoint)
    _set_up_inception(spec, model.module)
    if checkpoint:
        checkpoint.load_into(model.module, spec.checkpoint_key)
    if spec.is_published:
        make_ready(model.module)
    return replace(model.with_details(spec), files=files)


def _set_up_inception(spec: Model, module: Any) -> None:
    """GoogLeNet and Inception normalise a second time if they were built with torchvision's weights."""
    # A module or a builder of the user's own has said which it is.
    is_builder = isinstance(spec.source, FunctionType | type) and is_library_class(spec.source)
    is_open = spec.scheme == "torchvision" or is_builder
    has_setting = is_open and isinstance(getattr(module, "transform_input", None), bool)
    if has_setting and spec.checkpoint is not None:
        # Fine-tuning drops these, or leaves them with 1,000 classes.
        module.aux_logits = False
        for head in AUXILIARY_HEADS:
            setattr(module, head, None)
    if has_setting and spec.transform_input is not None:
        module.transform_input = spec.transform_input
    elif has_setting and spec.scheme == "torchvision" and _published_as(spec):
        module.transform_input = True
    elif has_setting and spec.checkpoint is not None:
        raise RobustcheckError(
            f"A checkpoint does not say whether {spec.name} normalises its input once more. Give "
            "transform_input=True if yours was fine-tuned from torchvision's weights, and otherwise "
            "transform_input=False."
        )
    elif spec.transform_input is not None:
        raise RobustcheckError(
            t"Only torchvision:googlenet and torchvision:inception_v3 take {keywords(transform_input='')}, "
            t"and {spec.name} is neither. Leave it out."
        )


def _build(
    spec: Model, settings: Settings, device: torch.device, checkpoint: Checkpoint | None
) -> LoadedModel:
    match spec.scheme:
        case "timm":
            return _from_timm(spec)
        case "torchvision":
            return _from_torchvision(spec)
        case "hf":
            return load_huggingface(spec, settings)
        case "onnx":
            return load_onnx(spec, settings.path(spec.source), device)
    return LoadedModel(spec.name, Function(spec.predict)) if spec.predict else _from_code(spec, checkpoint)


def make_ready(module: nn.Module) -> nn.Module:
    """Put a module that is ours in the form that it runs in, so that no pass has to convert it."""
    for weights in module.parameters():
        if weights.ndim == 4:
            weights.data = weights.data.contiguous(memory_format=torch.channels_last)
    return module.eval()


def create_timm(name: str, **options: Any) -> nn.Module:
    import timm

    if ":" not in name:
        architecture, _, tag = name.partition(".")
        if not timm.is_model(architecture):
            raise unknown("timm model", architecture, timm.list_models())
        if tag and name not in (known := timm.list_pretrained(f"{architecture}.*")):
            raise unknown("timm weights", name, known)
    try:
        module: nn.Module = timm.create_model(name, **options)
    except Exception as error:  # The hub client's errors share no base class.
        raise RobustcheckError(f"Cannot load timm:{name}: {error}") from error
    return module


def size_option(name: str, size: Any) -> dict[str, Any]:
    """What tells an architecture that is built for one size, such as a ViT, of another."""
    import timm

    architecture = name.partition(".")[0]
    config = timm.get_pretrained_cfg(architecture) if timm.is_model(architecture) else None
    return {"img_size": pair(size)} if size and config and config.fixed_input_size else {}


def _from_timm(spec: Model) -> LoadedModel:
    import timm

    name = spec.title
    published = spec.checkpoint is None
    options: dict[str, Any] = {} if published or not spec.num_classes else {"num_classes": spec.num_classes}
    if spec.channels == "grey":
        options["in_chans"] = 1
    options |= size_option(name, spec.crop or spec.input_size)
    module: Any = create_timm(name, pretrained=published, **options)
    classes: Classes | None = None
    if published:
        _check_head(spec, module.num_classes)
        if names := module.pretrained_cfg.get("label_names"):
            classes = [(title,) for title in (names.values() if isinstance(names, dict) else names)]
        elif subset := timm.data.infer_imagenet_subset(module):
            classes = imagenet_classes(subset)
    return LoadedModel(spec.name, module, timm_preprocessing(module, spec), classes, thread_safe=True)


def timm_preprocessing(module: nn.Module, spec: Model | None = None) -> Preprocessing:
    import timm

    config = timm.data.resolve_data_config(model=module)
    size = pair(config["input_size"][1:])
    if config["crop_mode"] == "border" and spec and spec.resize is None:
        raise RobustcheckError(
            t"{spec.name} pads its images, which is not supported. Give it a {keywords(resize='')}."
        )
    height, width = (math.floor(side / config["crop_pct"]) for side in size)
    mean, std = ((*config[key],) * (3 // len(config[key])) for key in ("mean", "std"))
    resize = (height, width) if config["crop_mode"] == "squash" else max(height, width)
    return Preprocessing(mean, std, size, resize, config["interpolation"])


def _from_torchvision(spec: Model) -> LoadedModel:
    from torchvision import models

    name, _, tag = spec.title.partition(".")
    if name not in (known := models.list_models(models)):
        raise unknown("torchvision model", name, known)
    choices = models.get_model_weights(name).__members__
    if (tag := tag.upper() or _published_as(spec) or "DEFAULT") not in choices:
        raise unknown(f"weights for torchvision:{name}:", tag, choices)
    weights = choices[tag]
    steps = weights.transforms()
    is_as_published = spec.checkpoint is None or (_published_as(spec) and spec.num_classes in (None, 1000))
    classes = imagenet_classes() if is_as_published else None
    if spec.checkpoint is None:
        _check_head(spec, len(weights.meta["categories"]))
        try:
            module = models.get_model(name, weights=weights)
        except (OSError, HTTPException, RuntimeError) as error:  # The last is a wrong checksum.
            raise RobustcheckError(
                t"Cannot download the weights of {spec.source}: {error}. Give a local file as "
                t"{keywords(checkpoint='')}."
            ) from error
    else:
        options: dict[str, Any] = {"num_classes": spec.num_classes or 1000}
        size = pair(spec.crop or spec.input_size or steps.crop_size[0])
        # The builders take these from the weights, where they are given any.
        if name.startswith("vit_"):
            options["image_size"] = size[0]
        elif name in ("googlenet", "inception_v3"):
            options["init_weights"] = False
        try:
            module = models.get_model(name, **options)
        except AssertionError as error:
            raise RobustcheckError(f"Cannot build {spec.name} for images of {size}: {error}") from None
    preprocessing = Preprocessing(
        tuple(steps.mean),
        tuple(steps.std),
        pair(steps.crop_size[0]),
        steps.resize_size[0],
        steps.interpolation.value,
    )
    return LoadedModel(spec.name, module, preprocessing, classes, thread_safe=True)


def _published_as(spec: Model) -> str | None:
    """The tag of the torchvision weights whose file has the checkpoint's name, checksum and all."""
    from torchvision import models

    file = PurePath(spec.checkpoint or "").name
    choices = models.get_model_weights(spec.title.partition(".")[0])
    return next((str(each.name) for each in choices if each.url.endswith(f"/{file}")), None)


def _check_head(spec: Model, published: int) -> None:
    if spec.num_classes not in (None, published):
        raise RobustcheckError(
            t"{spec.source} is published with {published} classes, not {spec.num_classes}, and a new head "
            t"would be untrained. Give your own weights as {keywords(checkpoint='')}."
        )


def _from_code(spec: Model, checkpoint: Checkpoint | None) -> LoadedModel:
    if isinstance(spec.source, nn.Module):
        # A checkpoint must not overwrite the weights of the user's own object.
        return LoadedModel(spec.name, copy.deepcopy(spec.source) if spec.checkpoint else spec.source)
    signature = inspect.signature(spec.source)
    sized = spec.num_classes and "num_classes" in signature.parameters
    options = {"num_classes": spec.num_classes} if sized else {}
    if checkpoint and isinstance(spec.source, type):
        options |= checkpoint.arguments(spec.source)
    try:
        signature.bind(**options)
    except TypeError as error:
        raise RobustcheckError(
            f"Cannot build {spec.name}: {error}. Pass the module, or a function that takes nothing and "
            "builds it. A Lightning checkpoint has only the arguments that save_hyperparameters() kept. "
            "A function of images goes in predict=."
        ) from None
    module = spec.source(**options)
    if not isinstance(module, nn.Module):
        raise RobustcheckError(f"{spec.name} must build a torch module, got {type(module).__name__}.")
    return LoadedModel(spec.name, module)
