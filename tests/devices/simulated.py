"""Two devices for a machine without one: CUDA tensors with no values, and values on a device that can err."""

from collections import Counter
from contextlib import contextmanager

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CUDA, OTHER = torch.device("cuda", 0), torch.device("cpu", 1)
# Corruptions keep tables on the device, and those belong to the mode that made them.
_FAKE = FakeTensorMode(allow_non_fake_inputs=True)
aten = torch.ops.aten


class _Counting(TorchDispatchMode):
    """The host's tensors stay real, so NumPy and Pillow can read them. What the device sends back is zero."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_there = any(isinstance(each, FakeTensor) for each in tree_leaves((args, kwargs)))
        target = getattr(kwargs.get("device"), "type", None)
        if func is aten._local_scalar_dense.default and is_there:
            self.counts["to the host"] += 1
            return 0
        if is_there and target == "cpu":
            self.counts["to the host"] += 1
            shape, kind = args[0].shape, kwargs.get("dtype") or args[0].dtype
            with unset_fake_temporarily():
                return torch.zeros(shape, dtype=kind)
        if not is_there and target != "cuda":
            with unset_fake_temporarily():
                return func(*args, **kwargs)
        self.counts["kernels"] += func.namespace == "aten" and not (func.is_view or "empty" in str(func))
        return func(*args, **kwargs)


@contextmanager
def fake_cuda():
    """Gives the counts. An operation is taken for one kernel."""
    with _FAKE, _Counting() as mode:
        yield mode.counts


def other_device(monkeypatch, faults):
    """Tensors on OTHER compute on the CPU. `faults` maps a function's name to a change of its result."""

    class There(torch.Tensor):
        is_cpu = False

        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            result = super().__torch_function__(func, types, args, kwargs)
            if (name := getattr(func, "__name__", "")) == "cpu":
                return result.as_subclass(torch.Tensor)
            return faults[name](result) if name in faults else result

    def to(tensor, *args, **kwargs):
        moved = plain(tensor, *args, **kwargs)
        # A module's weights stay plain. The images make its results the device's.
        is_sent = args and args[0] == OTHER and not isinstance(tensor, torch.nn.Parameter)
        return moved.as_subclass(There) if is_sent and tensor.ndim == 4 else moved

    plain = torch.Tensor.to
    monkeypatch.setattr(torch.Tensor, "to", to)
    return There
