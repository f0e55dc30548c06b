"""Models that are not torch modules: any function, and ONNX files."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robustcheck.data.imageset import content_digest
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError, require
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.preprocessing import Preprocessing
from robustcheck.models.spec import Model
from robustcheck.wording import details, keywords

_FLOATS = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
_INPUTS = _FLOATS | {"tensor(uint8)": np.uint8}


class Function(nn.Module):
    def __init__(self, predict: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.predict = predict
        # A module's own method: the module must be in eval mode too.
        owner = getattr(predict, "__self__", None)
        self.owner = owner if isinstance(owner, nn.Module) else None

    def forward(self, images: Tensor) -> Any:
        scores = self.predict(images.contiguous())
        rows = isinstance(scores, list) and not any(isinstance(row, Tensor) for row in scores)
        return torch.tensor(np.asarray(scores)) if rows or isinstance(scores, np.ndarray) else scores


def onnx_runtime() -> Any:
    # Unless this is set before it loads, it reports on the machine and its models to its makers.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return require("onnxruntime", "onnx")


class OnnxModel(nn.Module):
    """Runs the file itself through ONNX Runtime, so that the gate tests what is deployed."""

    def __init__(self, path: Path, device: torch.device, threads: int) -> None:
        super().__init__()
        runtime = onnx_runtime()
        providers: list[Any] = ["CPUExecutionProvider"]
        if device.type == "cuda" and "CUDAExecutionProvider" in runtime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index or 0, "use_tf32": 0}))
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Threads that spin between batches would take the cores from the corruptions.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self.session = runtime.InferenceSession(str(path), options, providers=providers)
        except Exception as error:  # Its errors share no base class.
            raise RobustcheckError(f"Cannot load {path}: {error}") from None
        # It takes the CPU where its CUDA provider is missing or fails to load. It must not do so later.
        self.session.disable_fallback()
        self.is_on_cpu = "CUDAExecutionProvider" not in self.session.get_providers()
        self.files = {path.name: path, **_weight_files(path)}
        inputs = self.session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in _INPUTS or len(inputs[0].shape) != 4:
            found = [(each.type, each.shape) for each in inputs]
            raise RobustcheckError(
                f"{path} must take one batch of float or uint8 images, got {found}. Wrap it in predict=."
            )
        self.name, self.dtype = inputs[0].name, _INPUTS[inputs[0].type]
        self.output = _scores_output(self.session.get_outputs())
        self.batch, *self.shape = (
            side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape
        )
        self.channels_last = self.shape[0] not in (1, 3) and self.shape[2] in (1, 3)
        if self.channels_last:
            self.shape = [self.shape[2], *self.shape[:2]]

    def forward(self, images: Tensor) -> Any:
        if any(fixed not in (None, side) for fixed, side in zip(self.shape, images.shape[1:], strict=True)):
            raise RobustcheckError(
                t"The ONNX file takes images of {self.shape}, got {list(images.shape[1:])}. Correct "
                t"{keywords(input_size='')}."
            )
        pixels = (images.permute(0, 2, 3, 1) if self.channels_last else images).cpu().numpy()
        size = self.batch or len(pixels)
        pixels = pixels.round().clip(0, 255) if self.dtype is np.uint8 else pixels
        pixels = pixels.astype(self.dtype, copy=False)
        scores = []
        for start in range(0, len(pixels), size):
            # A file exported for a fixed batch gets its last one filled up with repeats.
            part = pixels.take(range(start, start + size), axis=0, mode="clip")
            scores.append(self.session.run([self.output], {self.name: part})[0])
        return torch.from_numpy(np.concatenate(scores)[: len(pixels)])


def _scores_output(outputs: list[Any]) -> str:
    """An export may give the answers first, and then the scores."""
    rows = [
        each.name
        for each in outputs
        if each.type in _FLOATS and each.shape[1:] != [1] and len(each.shape) != 1
    ]
    if any(each.name == "logits" for each in outputs):
        return "logits"
    return str(rows[0] if rows and outputs[0].type not in _FLOATS else outputs[0].name)


def load_onnx(spec: Model, path: Path, device: torch.device) -> LoadedModel:
    if not path.is_file():
        raise RobustcheckError(f"The model {path} does not exist.")
    module = OnnxModel(path, device, torch.get_num_threads())
    is_raw = not np.any(spec.mean or 0) and np.allclose(spec.std or 0, 1 / 255, rtol=1e-3)
    if module.dtype is np.uint8 and not is_raw:
        raise RobustcheckError(
            t"{spec.name} takes uint8 pixels from 0 to 255, so it normalises them itself. Give "
            t"{details(mean=0, std=0.00392157)}, which is 1/255."
        )
    channels, height, width = module.shape
    size = (height, width) if height and width else None
    preprocessing = Preprocessing(input_size=size, channels="grey" if channels == 1 else "rgb")
    contents = [*map(content_digest, module.files.values())]
    return LoadedModel(spec.name, module, preprocessing, file_digest=digest(contents))


def _weight_files(path: Path) -> dict[str, Path]:
    """Large weights lie beside the graph, in files that it names under the key "location"."""
    content = path.read_bytes()
    names = set()
    for entry in re.finditer(rb"\n\x08location\x12([\x80-\xff]?[\x00-\x7f])", content):
        length = sum((byte & 127) << 7 * place for place, byte in enumerate(entry[1]))
        names.add(os.fsdecode(content[entry.end() : entry.end() + length]))
    return {name: path.parent / name for name in sorted(names) if (path.parent / name).is_file()}
