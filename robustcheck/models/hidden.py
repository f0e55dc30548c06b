"""Modules that a model calls and that reading its code does not find, such as one behind a cached getter."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FrameType
from weakref import WeakKeyDictionary

import torch
from torch import fx, nn

from robustcheck.models.devices import in_eval_mode
from robustcheck.usercode import modules_in


@dataclass
class _Found:
    modules: WeakKeyDictionary[nn.Module, None] = field(default_factory=WeakKeyDictionary)  # an ordered set
    is_complete: bool = False


_found = WeakKeyDictionary[nn.Module, _Found]()


def hidden_modules(model: nn.Module) -> list[nn.Module]:
    """Those that its calls have shown so far."""
    return list(_found[model].modules) if model in _found else []


@contextmanager
def hidden_in_eval_mode(model: nn.Module, is_tracing: bool) -> Iterator[None]:
    """For one call. Calls are watched until one meets no new module, as a model may build one each time."""
    found = _found.setdefault(model, _Found())
    with ExitStack() as held:
        held.enter_context(in_eval_mode(*found.modules))
        if found.is_complete:
            yield
            return
        known = {part for each in (model, *modules_in(model), *found.modules) for part in each.modules()}
        count = len(known)

        # A hook would miss a direct call of forward().
        def notice(frame: FrameType, event: str, _: object) -> None:
            code = frame.f_code
            if event == "call" and code.co_name == "forward" and code.co_argcount:
                module = frame.f_locals.get(code.co_varnames[0])
                if not isinstance(module, nn.Module) or module in known:
                    return
                # Tracing calls a copy of the model, which is in eval mode, and its graph.
                if not is_tracing or (module.training and not isinstance(module, fx.GraphModule)):
                    known.update(module.modules())
                    found.modules[module] = None
                    held.enter_context(in_eval_mode(module))

        if "torch._dynamo" in sys.modules:  # Compiled code would hide the calls.
            held.enter_context(torch.compiler.set_stance("force_eager"))
        held.callback(sys.setprofile, sys.getprofile())
        sys.setprofile(notice)
        yield
        found.is_complete = len(known) == count and not is_tracing
