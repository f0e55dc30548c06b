"""A module's forward pass as a fixed list of torch's own operations, where it is one.

Such a list, with the tensors that it reads, is all that the module does to an image, whichever code, settings
and globals led to it. So it tells whether two modules are the same, and it can run in the module's place.
"""

import copy
import io
import operator
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from robustcheck.digests import digest
from robustcheck.models.loaded import tensors_digest, weights_of
from robustcheck.models.outputs import agree, scores_in
from robustcheck.usercode import code_digest, is_library_class, is_library_module

# Ways to a tensor's values that pass by the dispatcher.
_EXITS = {"numpy", "tolist", "data_ptr", "untyped_storage", "storage", "__array__", "__dlpack__", "__repr__"}
_BY_VALUE = "its steps depend on a tensor's values"
# torch.export changes settings of the whole process.
_EXPORTING = threading.RLock()


class Opaque(BaseException):
    """A module does what no list of operations can hold. Its own handlers must not catch this."""


@dataclass(frozen=True)
class Trace:
    """`graph` takes as many images as it was traced on, and shares the module's tensors."""

    graph: fx.GraphModule
    digest: str
    has_own_code: bool


def has_hooks(module: nn.Module) -> bool:
    everywhere = nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
    return bool(everywhere) or any(p._forward_hooks or p._forward_pre_hooks for p in module.modules())


def _twin_of(module: nn.Module) -> nn.Module:
    """A copy that shares the weights. Whatever running it leaves behind does not reach the user's object."""
    return copy.deepcopy(module, {id(each): each for each in weights_of(module)})


def trace(module: nn.Module, inputs: Tensor, others: Tensor, batch: int) -> Trace:
    """Raises `Opaque`, with the reason, if it cannot be traced.

    `others` are unlike `inputs`, and a multiple of their number. The module gets up to `batch` images.
    """
    if has_hooks(module):
        raise Opaque("it has hooks")
    try:
        twin, has_own_code = _twin_of(module), not is_library_module(module)
        own = [vars(part) for part in twin.modules() if not is_library_class(type(part))]
        before = _mark(own)
        recorder = _Recorder(given := inputs.clone())
        with _Exits(), recorder:
            scores = scores_in(twin(given), len(given), "it")
        if _mark(own) != before:
            raise Opaque("it keeps state between calls")
        graph = recorder.finish(scores)
        # On the traced images, a result from outside would pass for a constant.
        for part in others.split(len(inputs)) if has_own_code else ():
            if not agree(graph(part.clone()), scores_in(twin(part.clone()), len(part), "it")):
                raise Opaque("part of its work is done outside torch")
        if has_own_code and not _is_same_in_a_batch(twin, inputs, scores, batch):
            raise Opaque("its scores depend on the size of the batch")
        # The weights that it did not read and the code that it did not run count too.
        tensors = {id(each): each for each in (*recorder.tensors.values(), *weights_of(module))}
        code = re.sub(r"(device\(type='\w+'), index=\d+", r"\1", graph.code)  # Any GPU does the same.
        parts = code, tensors_digest(tensors.values()), has_own_code and code_digest(module)
        return Trace(graph, digest(*parts), has_own_code)
    except Exception as error:  # If the module itself is at fault, its pass will say so.
        raise Opaque(f"tracing it raised {type(error).__name__}") from error


def _is_same_in_a_batch(module: nn.Module, inputs: Tensor, scores: Tensor, batch: int) -> bool:
    """A user's code may take another way through a large batch, such as in chunks, which no trace shows."""
    while batch > len(inputs):
        rows = torch.arange(batch, device=inputs.device) % len(inputs)
        with suppress(torch.OutOfMemoryError):  # Its passes will halve their batches too.
            return agree(scores_in(module(inputs[rows]), batch, "it"), scores[rows])
        batch //= 2
    return True


def _mark(value: object, depth: int = 4) -> object:
    if isinstance(value, list | tuple | dict | set) and depth:
        return [_mark(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value)]
    return repr(value) if isinstance(value, int | float | str) else id(value)


def require_no_branch(module: nn.Module, inputs: Tensor) -> None:
    """Trace it with tensors that have no values, which no branch on one can get past. Raises `Opaque`."""
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    try:
        with exportable(module) as scorer:
            torch.export.export(scorer, (inputs,))
    except GuardOnDataDependentSymNode:
        raise Opaque(_BY_VALUE) from None
    except Exception as error:
        raise Opaque(f"torch.export raised {type(error).__name__} on it") from error


@contextmanager
def exportable(module: nn.Module) -> Iterator[nn.Module]:
    """A copy that gives only scores. Exporters print and warn about failures that are expected here."""
    cudnn: Any = torch.backends.cudnn
    with _EXPORTING, redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
        before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
        try:
            # torch.export reads the older switch for TF32, which raises where the newer ones differ from it.
            try:
                cudnn.allow_tf32  # noqa: B018
            except RuntimeError:
                cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32"
            yield _Scores(_twin_of(module))
        finally:
            cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before


class _Scores(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module, self.training = module, False

    def forward(self, images: Tensor) -> Tensor:
        return scores_in(self.module(images), images.shape[0], "it")


class _Exits(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if (name := getattr(func, "__name__", "")) in _EXITS:
            raise Opaque(f"it takes values out of torch, with {name}")
        return func(*args, **(kwargs or {}))


class _Recorder(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Guarding against the compiler would import it, which takes over a second. It is off in a trace."""
        return False

    def __init__(self, inputs: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tensors: dict[str, Tensor] = {}
        self._graph = fx.Graph()
        # Holding each tensor keeps its id from being used again.
        self._nodes = {id(inputs): (inputs, self._graph.placeholder("images"))}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        node = self._graph.call_function(func, *fx.node.map_aggregate((args, kwargs), self._node))
        self._admit(
            func, dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
        )
        result = func(*args, **kwargs)
        # In inference mode, an operation such as bool() arrives whole, without the tags of its parts.
        if isinstance(result, bool | int | float | complex):
            raise Opaque(_BY_VALUE)
        if isinstance(result, Tensor):
            self._nodes[id(result)] = result, node
            node.meta["shape"] = result.shape
        for place, part in enumerate(result if isinstance(result, tuple | list) else ()):
            if isinstance(part, Tensor):
                self._nodes[id(part)] = part, self._graph.call_function(operator.getitem, (node, place))
        return result

    def _admit(self, func: Any, given: Mapping[str, Any]) -> None:
        tags = {tag.name for tag in func.tags}
        if func.namespace != "aten":
            raise Opaque(f"it calls the custom operator {func}")
        # Indexing counts as such for the sake of masks.
        by_position = func is torch.ops.aten.index.Tensor and all(
            each is None or each.dtype in (torch.int32, torch.int64) for each in given["indices"]
        )
        if not by_position and tags & {"data_dependent_output", "dynamic_output_shape"}:
            raise Opaque(_BY_VALUE)
        # Attention counts as random for the sake of its dropout.
        if "nondeterministic_seeded" in tags and ("attention" not in str(func) or given.get("dropout_p")):
            raise Opaque("it draws random numbers")
        written = [
            given.get(a.name) for a in func._schema.arguments if a.alias_info and a.alias_info.is_write
        ]
        written += [given.get("running_mean")] if given.get("training") else []
        if any(isinstance(each, Tensor) and self._is_kept(each) for each in written):
            raise Opaque("it keeps state between calls")

    def _is_kept(self, tensor: Tensor) -> bool:
        return any(tensor.untyped_storage() is kept.untyped_storage() for kept in self.tensors.values())

    def _node(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if id(value) not in self._nodes:
            self.tensors[name := f"tensor{len(self.tensors)}"] = value
            self._nodes[id(value)] = value, self._graph.get_attr(name)
        return self._nodes[id(value)][1]

    def finish(self, scores: Tensor) -> fx.GraphModule:
        self._graph.output(self._node(scores))
        return fx.GraphModule(self.tensors, self._graph)
