"""A model that is ready to run."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import torch
import xxhash
from torch import Tensor, nn

from robustcheck.data.decoding import Size
from robustcheck.data.labels import Classes
from robustcheck.digests import digest
from robustcheck.models.devices import in_eval_mode
from robustcheck.models.preprocessing import Preprocessing
from robustcheck.models.spec import Model
from robustcheck.models.transforms import Transform
from robustcheck.models.weight_files import WeightFiles
from robustcheck.usercode import code_digest, is_library_class, modules_in

_PLAIN = (int, float, str, type(None))


class Digests(NamedTuple):
    """What tells a model from its namesakes on another machine."""

    weights: str
    code: str  # the user's own, and the layers


@dataclass(frozen=True, eq=False)
class LoadedModel:
    name: str
    module: nn.Module = field(repr=False)
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    class_aliases: Classes | None = field(default=None, repr=False)
    num_classes: int | None = None
    # Whether the module's code is a library's, known to keep no state between forward passes.
    thread_safe: bool = False
    # For a model trained from a recipe: the recipe, its curves and how long it took.
    training: dict[str, Any] | None = field(default=None, repr=False)
    # For a model whose weights torch cannot see.
    file_digest: str | None = None
    declaration: str | None = None  # a digest of the Model that it was loaded from
    origin: str | None = None  # Within one run, it names that very Model in every process.
    files: WeightFiles | None = field(default=None, repr=False)
    scores: str | None = None  # what the user says that they are
    # For a user's checkpoint, which need not have been trained with its library's mean and std.
    is_normalisation_assumed: bool = False
    transform: Transform | None = field(default=None, repr=False)
    threshold: float | Mapping[str, float] | None = None
    # Of a zero-shot model: its module for those classes.
    prompted: Callable[[Sequence[str]], nn.Module] | None = field(default=None, repr=False)

    @property
    def classes(self) -> list[str] | None:
        return [aliases[0] for aliases in self.class_aliases] if self.class_aliases else None

    def with_details(self, spec: Model) -> LoadedModel:
        steps, transform = self.preprocessing, self.transform
        if spec.transform is not None:
            transform = Transform(spec.transform, spec.name)
        if transform:
            steps = Preprocessing(input_size=transform.size, transform=transform.description)
        elif spec.channels is None and _takes_grey(self.module, steps.with_details(spec).input_size):
            steps = replace(steps, channels="grey")
        return replace(
            self,
            name=spec.name,
            preprocessing=steps.with_details(spec),
            class_aliases=[(name,) for name in spec.classes] if spec.classes else self.class_aliases,
            num_classes=spec.num_classes,
            scores=spec.scores or self.scores,
            is_normalisation_assumed=bool(
                spec.is_published and spec.checkpoint and not (spec.mean or transform)
            ),
            transform=transform,
            threshold=spec.threshold,
        )

    def helpers(self) -> list[nn.Module]:
        """Modules that its code reaches, and that are none of its layers."""
        return [] if self.thread_safe else modules_in(self.module)

    def state(self) -> object:
        """What can be seen of its behaviour from outside: its weights, layers, hooks and plain settings."""
        layers = [
            (
                id(part),
                [*part._forward_hooks, *part._forward_pre_hooks],
                {
                    name: id(value) if callable(value) else value
                    for name, value in vars(part).items()
                    if name != "training" and (isinstance(value, _PLAIN) or callable(value))
                },
            )
            for part in self.module.modules()
        ]
        return self.weights_digest(), layers, self.transform and self.transform.settings()

    def digests(self) -> Digests:
        layers = [(type(part).__name__, _settings(part)) for part in self.module.modules()]
        code = (
            self.thread_safe or code_digest(self.module),
            *([self.transform.code()] if self.transform else []),
        )
        return Digests(self.weights_digest(), digest(layers, *code))

    def weights_digest(self) -> str:
        return self.file_digest or tensors_digest(weights_of(self.module, *self.helpers()))


def _settings(layer: nn.Module) -> object:
    """What it was built with. Its other attributes may be a clock's or a counter's."""
    if is_library_class(type(layer)):
        return layer.extra_repr()
    build = getattr(inspect.unwrap(type(layer).__init__), "__code__", None)
    values = [*map(vars(layer).get, inspect.getargs(build).args if build else [])]
    numbers = [repr(each) for each in values if isinstance(each, int | float)]
    return numbers, tensors_digest(each for each in values if isinstance(each, Tensor))


def weights_of(*modules: nn.Module) -> Iterator[Tensor]:
    tensors = (tensor for each in modules for tensor in chain(each.parameters(), each.buffers()))
    return (tensor for tensor in tensors if not (tensor.is_meta or nn.parameter.is_lazy(tensor)))


class _Arrived(BaseException):
    pass


def _takes_grey(module: nn.Module, size: Size | None) -> bool:
    """A first convolution of one channel says so, unless colour images reach it with one channel too."""
    first = next((part for part in module.modules() if isinstance(part, nn.Conv2d)), None)
    if first is None or first.in_channels != 1:
        return False

    def stop(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        raise _Arrived(inputs[0].shape[:2])

    colour = torch.zeros(2, 3, *(size or (32, 32)), device=first.weight.device)
    with suppress(Exception), first.register_forward_pre_hook(stop), in_eval_mode(module), torch.no_grad():
        try:
            module(colour)
        except _Arrived as arrived:
            return bool(arrived.args[0] != (2, 1))
    return True


def tensors_digest(tensors: Iterable[Tensor]) -> str:
    state = xxhash.xxh3_64()
    for tensor in tensors:
        # Reading a channels-last tensor in its storage order avoids a copy.
        ordered = tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 and not tensor.is_contiguous() else tensor
        flat = ordered.detach().cpu().contiguous().as_strided([tensor.numel()], [1])
        state.update(f"{tensor.dtype} {tensor.shape} {ordered is tensor}".encode())
        state.update(flat.view(torch.uint8).numpy().data)
    return state.hexdigest()
