"""`robustcheck.Model`. Markers build these at import, so nothing heavy is imported here."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import KW_ONLY, dataclass
from dataclasses import field as _field
from math import isfinite
from os import PathLike
from pathlib import Path, PurePath
from typing import Any

from robustcheck.errors import RobustcheckError, unknown, whole_number
from robustcheck.files import without_folders
from robustcheck.settings import Settings, StrPath
from robustcheck.wording import details, keywords

SCHEMES = ("timm", "torchvision", "hf", "zoo")
CHANNELS = ("rgb", "bgr", "grey")
SCORES = ("logits", "probabilities")
INTERPOLATIONS = ("bilinear", "bicubic", "nearest")


@dataclass(frozen=True)
class Model:
    """A model with the details that its source does not carry.

    `source` is "timm:NAME", "torchvision:NAME", "hf:NAME", "zoo:RECIPE", an .onnx file, a module, or a
    function or class that builds one. `predict` instead takes a function from a normalised batch to scores.
    A model of your own needs `mean` and `std`, or a `transform` from a PIL image to its input.
    Sizes are a number or (height, width).
    """

    source: Any = None
    _: KW_ONLY
    name: str = ""
    checkpoint: StrPath | None = None
    checkpoint_key: str | None = None
    predict: Callable[[Any], Any] | None = None
    channels: str | None = None
    num_classes: int | None = None
    classes: Sequence[str] | None = None
    input_size: int | Sequence[int] | None = None
    resize: int | Sequence[int] | None = None
    crop: int | Sequence[int] | None = None
    interpolation: str | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    bit_depth: int | None = None
    scores: str | None = None
    transform_input: bool | None = None
    transform: Callable[..., Any] | None = _field(default=None, hash=False)
    threshold: float | Mapping[str, float] | None = _field(default=None, hash=False)
    prompt: str | None = None

    def __post_init__(self) -> None:
        self._check_source()
        self._set("name", str(self.name or _default_name(self.predict or self.source)))
        if self.channels not in (None, *CHANNELS):
            raise unknown("value for channels:", self.channels, CHANNELS)
        self._check_transform()
        if not self.is_published and self.transform is None and (self.mean is None or self.std is None):
            raise RobustcheckError(
                t"{self.name} needs the normalisation that it was trained with: {details(mean='', std='')}. "
                t"For a model that takes pixels from 0 to 1, give {keywords(mean=0, std=1)}. "
                t"Or give its evaluation transform as {keywords(transform='')}."
            )
        if self.interpolation not in (None, *INTERPOLATIONS):
            raise unknown("interpolation", self.interpolation, INTERPOLATIONS)
        if self.scores not in (None, *SCORES):
            raise unknown("value for scores:", self.scores, SCORES)
        if not isinstance(self.transform_input, bool | None):
            raise RobustcheckError(f"transform_input must be True or False, got {self.transform_input!r}.")
        self._tidy_numbers()
        self._tidy_classes()
        self._tidy_threshold()
        if self.prompt is not None and (self.scheme != "hf" or str(self.prompt).count("{}") != 1):
            raise RobustcheckError(
                'A prompt is for an hf: model of images and text, and has one {} for the class, as in "a '
                f'photo of a {{}}". Got {self.prompt!r} for {self.name}.'
            )

    def _check_transform(self) -> None:
        if self.transform is None:
            return
        if not callable(self.transform) or isinstance(self.transform, type):
            raise RobustcheckError(f"transform must take a PIL image, got {self.transform!r:.80}.")
        steps = ("mean", "std", "resize", "crop", "input_size", "interpolation", "channels")
        if given := {name: "" for name in steps if getattr(self, name) is not None}:
            raise RobustcheckError(
                t"The transform of {self.name} does all its steps. Leave out {keywords(**given)}."
            )

    def _tidy_threshold(self) -> None:
        given = self.threshold
        values: list[object] = [] if given is None else [given]
        if isinstance(given, Mapping) and given:
            self._set("threshold", {str(name): value for name, value in given.items()})
            values = [*given.values()]
        if not all(isinstance(value, float) and 0 < value < 1 for value in values):
            raise RobustcheckError(
                f"threshold must be a probability between 0 and 1, or a dict of those by class, got "
                f"{given!r}."
            )

    def _check_source(self) -> None:
        if (self.source is None) == (self.predict is None):
            raise RobustcheckError("A Model needs either a source or predict=, and not both.")
        if self.scheme in ("predict", "onnx", "zoo") and self.checkpoint is not None:
            raise RobustcheckError(
                t"A model of kind {self.scheme} brings its own weights. Leave out {keywords(checkpoint='')}."
            )
        if isinstance(self.source, str | PathLike):
            if self.scheme is None:
                raise RobustcheckError(
                    "A model string must be timm:NAME, torchvision:NAME, hf:NAME, "
                    "zoo:RECIPE or an .onnx file, "
                    f"got {self.source!r}. For weights, use Model(YourClass, checkpoint=PATH, "
                    "mean=..., std=...)."
                )
        elif not callable(code := self.source if self.predict is None else self.predict):
            raise RobustcheckError(
                "A model must be a string, a torch module, or a function or class that builds one, "
                f"got {type(code).__name__}."
            )

    @property
    def scheme(self) -> str | None:
        """How it is loaded. None is a module, or code that builds one."""
        if not isinstance(self.source, str | PathLike):
            return None if self.predict is None else "predict"
        scheme, _, rest = str(self.source).partition(":")
        return (
            scheme
            if scheme in SCHEMES and rest
            else "onnx"
            if str(self.source).lower().endswith(".onnx")
            else None
        )

    @property
    def is_published(self) -> bool:
        """Whether its string alone tells which weights it has."""
        return self.scheme in SCHEMES

    @property
    def title(self) -> str:
        """What follows the scheme."""
        return str(self.source).partition(":")[2]

    def files(self, settings: Settings) -> list[Path]:
        """Those that its weights come from. They need not exist."""
        if self.checkpoint is not None or self.scheme == "onnx":
            return [settings.path(self.checkpoint or self.source)]
        if self.scheme == "hf" or (self.scheme == "timm" and self.title.startswith("local-dir:")):
            folder = settings.path(self.title.removeprefix("local-dir:"))
            return sorted(
                each for each in folder.glob("*") if each.suffix in (".safetensors", ".bin", ".pth")
            )
        return []

    def declaration(self, settings: Settings) -> dict[str, Any]:
        """What it says of the model, as plain values. Files count by their paths, and code does not."""
        plain = {key: value for key, value in vars(self).items() if key not in ("source", "predict", "name")}
        plain["transform"] = None if self.transform is None else True
        if self.scheme not in (None, "predict"):
            plain["source"] = str(self.source) if self.is_published else settings.portable(self.source)
        plain["checkpoint"] = self.checkpoint and settings.portable(self.checkpoint)
        return {key: value for key, value in plain.items() if value is not None}

    def _set(self, field: str, value: object) -> None:
        object.__setattr__(self, field, value)

    def _tidy_numbers(self) -> None:
        for field in ("input_size", "resize", "crop"):
            if (value := getattr(self, field)) is not None:
                self._set(field, _size(field, value))
        for field in ("mean", "std"):
            if (value := getattr(self, field)) is not None:
                self._set(field, _per_channel(field, value))
        if self.bit_depth is not None:
            self._set("bit_depth", depth := whole_number("bit_depth", self.bit_depth, least=8))
            if depth > 16:
                raise RobustcheckError(f"bit_depth must be from 8 to 16, got {depth}.")

    def _tidy_classes(self) -> None:
        if self.num_classes is not None:
            self._set("num_classes", whole_number("num_classes", self.num_classes, least=1))
        if self.classes is None:
            return
        if (
            isinstance(self.classes, str | set | dict)
            or not isinstance(self.classes, Sized)
            or len(self.classes) == 0
        ):
            raise RobustcheckError(
                f"classes must list names in the outputs' order, got {self.classes!r:.80}."
            )
        classes = tuple(map(str, self.classes))
        name, count = Counter(classes).most_common(1)[0]
        if count > 1:
            raise RobustcheckError(f"classes must differ from each other, got {name!r} {count} times.")
        if self.num_classes not in (None, len(classes)):
            raise RobustcheckError(
                f"num_classes is {self.num_classes}, but classes has {len(classes)} names."
            )
        self._set("classes", classes)
        self._set("num_classes", len(classes))


def as_model(model: object) -> Model:
    """Accept a source, a `Model`, or a table of its arguments from pyproject.toml."""
    if isinstance(model, Model):
        return model
    if not isinstance(model, dict):
        return Model(model)
    known = [field for field in Model.__dataclass_fields__ if field != "_"]
    for key in model:
        if key not in known:
            raise unknown("model key", key, known)
    details = dict(model)
    return Model(details.pop("source", None), **details)


def _default_name(source: Any) -> str:
    if isinstance(source, str | PathLike):
        is_file = str(source).lower().endswith(".onnx")
        return PurePath(source).name if is_file else without_folders(str(source))
    source = getattr(source, "func", source)  # functools.partial
    return str(getattr(source, "__name__", type(source).__name__))


def _size(field: str, value: Any) -> int | tuple[int, ...]:
    if not isinstance(value, tuple | list):
        return whole_number(field, value, least=1)
    if len(value) != 2:
        raise RobustcheckError(f"{field} must be a number or (height, width), got {value!r}.")
    return tuple(whole_number(field, side, least=1) for side in value)


def _per_channel(field: str, value: Any) -> tuple[float, ...]:
    try:
        values = [
            float(item) for item in (value if getattr(value, "ndim", hasattr(value, "__len__")) else [value])
        ]
    except TypeError, ValueError:
        values = []
    if len(values) not in (1, 3) or not all(
        isfinite(item) and (field == "mean" or item > 0) for item in values
    ):
        kind = "number" if field == "mean" else "positive number"
        raise RobustcheckError(
            f"{field} must be one {kind}, or one for each of three channels, got {value!r}."
        )
    if field == "mean" and max(values) > 1:
        raise RobustcheckError(
            f"mean and std apply to pixels from 0 to 1, got mean={value!r}. Divide both by 255."
        )
    return tuple(values * (3 // len(values)))
