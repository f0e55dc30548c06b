"""`hf:` models: Hugging Face image classifiers, with their processor's steps and their labels."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from robustcheck.data.labels import Classes, imagenet_classes
from robustcheck.errors import RobustcheckError, listing, require
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.preprocessing import Preprocessing, pair
from robustcheck.models.spec import Model
from robustcheck.models.transforms import Transform
from robustcheck.models.zeroshot import with_prompt
from robustcheck.settings import Settings
from robustcheck.wording import details, keywords

_INTERPOLATIONS = {0: "nearest", 2: "bilinear", 3: "bicubic"}  # by Pillow's numbers


def load_huggingface(spec: Model, settings: Settings) -> LoadedModel:
    transformers = require("transformers", "huggingface")
    place = spec.title
    place = str(settings.path(place)) if settings.path(place).is_dir() else place
    described = spec.mean and spec.std and (spec.input_size or spec.crop or spec.resize)
    kind = transformers.AutoModel if spec.prompt else transformers.AutoModelForImageClassification
    try:
        module, findings = kind.from_pretrained(place, trust_remote_code=False, output_loading_info=True)
        processor = (
            None
            if described or spec.transform is not None
            else transformers.AutoImageProcessor.from_pretrained(place, trust_remote_code=False)
        )
        tokenizer = spec.prompt and transformers.AutoTokenizer.from_pretrained(place, trust_remote_code=False)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise RobustcheckError(f"Cannot load {spec.source}: {error}") from None
    missing = [name for name in findings["missing_keys"] if not name.endswith("num_batches_tracked")]
    if missing and spec.checkpoint is None:
        raise RobustcheckError(
            t"{spec.source} has no weights for {listing(sorted(missing), 3)}, which would be left random. "
            t"Use a model that was saved as an image classifier or, for one of images and text, give "
            t"{keywords(prompt='a photo of a {}')}."
        )
    steps = _preprocessing(processor) if processor else Preprocessing()
    if steps is None and (
        spec.mean or spec.std or spec.input_size or spec.crop or spec.resize or spec.channels
    ):
        raise RobustcheckError(
            t"The image processor of {spec.source} does more than resize, crop and normalise. To use it as "
            t"it is, give no details. To replace it, give {details(resize='', crop='', mean='', std='')}."
        )
    model = LoadedModel(spec.name, module, steps or Preprocessing())
    model = model if steps else replace(model, transform=Transform(processor, spec.name))
    if spec.prompt:
        return with_prompt(model, tokenizer, spec.prompt)
    return replace(model, class_aliases=_classes(module.config.id2label))


def _classes(labels: dict[int, str]) -> Classes | None:
    names = [labels[output] for output in range(len(labels))]
    if names[0] == "LABEL_0":  # the library's stand-in for no names
        return None
    if len(names) == 1000 and names[0].startswith("tench"):
        return imagenet_classes()
    return [(name,) for name in names]


def _preprocessing(processor: Any) -> Preprocessing | None:
    """Processors are code, so read their settings and check the reading against one. None if it differs."""
    settings = processor.to_dict()
    size = dict(settings.get("size") or {})
    probe = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 45, 3), np.uint8)).resize(
        (450, 300)
    )
    expected = processor(probe, return_tensors="pt")["pixel_values"]
    crop = pair(expected.shape[-2:])
    side = size.get("shortest_edge")
    resizes: list[Any] = (
        [int(side / (settings.get("crop_pct") or 1)), pair(side)]
        if side
        else [(size.get("height"), size.get("width"))]
    )
    scale = 255 * (settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1)
    mean, std = (
        tuple((np.broadcast_to(settings[key] if settings.get("do_normalize") else plain, 3) / scale).tolist())
        for key, plain in (("image_mean", 0), ("image_std", 1))
    )
    interpolation = _INTERPOLATIONS.get(settings.get("resample", 2), "bicubic")
    for resize in resizes if side or size.get("height") else []:
        steps = Preprocessing(mean, std, crop, resize, interpolation)
        assert steps.framing is not None
        found = steps(torch.tensor(np.asarray(steps.framing.apply(probe))).permute(2, 0, 1)[None])
        # Within a few grey levels: libraries round the crop's corner differently.
        if found.shape == expected.shape and (found - expected).abs().mean() * max(std) * 255 < 6:
            return steps
    return None
