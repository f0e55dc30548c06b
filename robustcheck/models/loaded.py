"""A model that is ready to run."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import torch
import xxhash
from torch import Tensor, nn

from robustcheck.data.labels import Classes
from robustcheck.models.preprocessing import Preprocessing
from robustcheck.models.spec import Model

_PLAIN = (int, float, str, type(None))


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

    @property
    def classes(self) -> list[str] | None:
        return [aliases[0] for aliases in self.class_aliases] if self.class_aliases else None

    def with_details(self, spec: Model) -> LoadedModel:
        steps = self.preprocessing
        first = next((part for part in self.module.modules() if isinstance(part, nn.Conv2d)), None)
        if first and first.in_channels == 1:
            steps = replace(steps, channels="grey")
        return replace(
            self,
            name=spec.name,
            preprocessing=steps.with_details(spec),
            class_aliases=[(name,) for name in spec.classes] if spec.classes else self.class_aliases,
            num_classes=spec.num_classes,
        )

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
        return self.weights_digest(), layers

    def weights_digest(self) -> str:
        return self.file_digest or tensors_digest(chain(self.module.parameters(), self.module.buffers()))


def tensors_digest(tensors: Iterable[Tensor]) -> str:
    state = xxhash.xxh3_64()
    for tensor in tensors:
        # Reading a channels-last tensor in its storage order avoids a copy.
        ordered = tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 and not tensor.is_contiguous() else tensor
        flat = ordered.detach().cpu().contiguous().as_strided([tensor.numel()], [1])
        state.update(f"{tensor.dtype} {tensor.shape} {ordered is tensor}".encode())
        state.update(flat.view(torch.uint8).numpy().data)
    return state.hexdigest()
