"""A module's forward pass as a fixed list of torch's own operations, where it is one.

Such a list, with the tensors that it reads, is all that the module does to an image, whichever code, settings
and globals led to it. So it tells whether two modules are the same, and it can run in the module's place.
"""

import copy
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from robustcheck.digests import digest
from robustcheck.models.loaded import tensors_digest
from robustcheck.models.outputs import agree, scores_in

_LIBRARIES = ("torch", "torchvision", "timm", "transformers")
# Ways to a tensor's values that pass by the dispatcher.
_EXITS = {"numpy", "tolist", "data_ptr", "untyped_storage", "storage", "__array__", "__dlpack__", "__repr__"}


class Opaque(BaseException):
    """A module does what no list of operations can hold. Its own handlers must not catch this."""


@dataclass(frozen=True)
class Trace:
    """`graph` takes as many images as it was traced on, and shares the module's tensors."""

    graph: fx.GraphModule
    digest: str


def has_hooks(module: nn.Module) -> bool:
    everywhere = nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
    return bool(everywhere) or any(p._forward_hooks or p._forward_pre_hooks for p in module.modules())


def twin_of(module: nn.Module) -> nn.Module:
    """A copy that shares the weights. Whatever running it leaves behind does not reach the user's object."""
    return copy.deepcopy(module, {id(each): each for each in chain(module.parameters(), module.buffers())})


def trace(module: nn.Module, inputs: Tensor, batch: int = 0) -> Trace:
    """Raises `Opaque`, with the reason, if it cannot be traced. It gets up to `batch` images."""
    if has_hooks(module):
        raise Opaque("it has hooks")
    try:
        twin = twin_of(module)
        own = [part for part in twin.modules() if _is_own(type(part))]
        before = _mark([*map(vars, own)])
        recorder = _Recorder(given := inputs.clone())
        with _Exits(), recorder:
            scores = scores_in(twin(given), len(given), "it")
        if _mark([*map(vars, own)]) != before:
            raise Opaque("it keeps state between calls")
        graph = recorder.finish(scores)
        if not agree(graph(inputs.clone()), scores):
            raise Opaque("part of its work is done outside torch")
        if own and not _is_same_in_a_batch(twin, inputs, scores, batch):
            raise Opaque("its scores depend on the size of the batch")
        # The source covers branches that a trace on so few images does not take.
        sources = [_source(kind) for kind in dict.fromkeys(map(type, own))]
        return Trace(graph, digest(graph.code, tensors_digest(recorder.tensors.values()), sources))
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


def surroundings(module: nn.Module) -> object:
    """Changes with the methods and lists of a module, and the globals that its own methods name.

    A trace costs too much to repeat for every test. This tells when one is due.
    """
    kinds = dict.fromkeys(base for part in module.modules() for base in type(part).__mro__)
    methods = {each: kind for kind in kinds for each in vars(kind).values() if inspect.isfunction(each)}
    named = [
        [method.__globals__.get(name) for name in method.__code__.co_names]
        for method, kind in methods.items()
        if _is_own(kind)
    ]
    attributes = [{**vars(part), "training": None} for part in module.modules() if _is_own(type(part))]
    return [*methods], _mark(named), _mark(attributes)


def _is_own(kind: type) -> bool:
    return kind.__module__.partition(".")[0] not in _LIBRARIES


def _mark(value: object, depth: int = 4) -> object:
    if isinstance(value, list | tuple | dict | set) and depth:
        return [_mark(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value)]
    if isinstance(value, Tensor) and not value.is_inference():
        return id(value), value._version
    return repr(value) if isinstance(value, int | float | str) else id(value)


def _source(kind: type) -> str:
    with suppress(OSError, TypeError):
        return inspect.getsource(kind)
    return ""


class _Exits(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if (name := getattr(func, "__name__", "")) in _EXITS:
            raise Opaque(f"it takes values out of torch, with {name}")
        return func(*args, **(kwargs or {}))


class _Recorder(TorchDispatchMode):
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
            raise Opaque("its steps depend on a tensor's values")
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
        return any(torch._C._is_alias_of(tensor, kept) for kept in self.tensors.values())  # type: ignore[attr-defined]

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
