"""Loading a user's file of weights: strictly, and without running code."""

import argparse
import inspect
import pathlib
import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from robustcheck.errors import RobustcheckError, listing, unknown

State = dict[str, Tensor]

_NUMPY: list[Any] = [example.__reduce__()[0] for example in (np.float64(0), np.zeros(1))]
# What training scripts keep beside the weights. None of these runs the file's code when it is rebuilt.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    pathlib.PosixPath,
    (pathlib.PosixPath, "pathlib._local.PosixPath"),  # as Python 3.13 pickled it
    torch.torch_version.TorchVersion,
    np.ndarray,
    np.dtype,
    *_NUMPY,
    *((each, f"numpy.core.multiarray.{each.__name__}") for each in _NUMPY),  # as NumPy 1 pickled them
    *(type(np.dtype(kind)) for kind in ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "?", "U")),
    *((pathlib.PureWindowsPath, f"{module}.WindowsPath") for module in ("pathlib", "pathlib._local")),
]
# Attributes that wrappers hold the model under. Their other tensors, such as a loss's, are not the model's.
_HOLDERS = {"model", "net", "network", "module", "model_ema", "ema_model", "ema"}
# GoogLeNet's and Inception's, which only training uses.
AUXILIARY_HEADS = ("aux1", "aux2", "AuxLogits")


class _Inert:
    """Stands in for each object in a Lightning checkpoint that only its own code could rebuild."""

    def __new__(cls, *_: object) -> Self:
        return super().__new__(cls)

    def __setstate__(self, _: object) -> None:
        pass


class Checkpoint:
    def __init__(self, path: Path, name: str) -> None:
        """`name` is the model's."""
        if not path.is_file():
            raise RobustcheckError(f"The checkpoint of {name}, {path}, does not exist.")
        self.path, self._name, self._content = path, name, _read(path)

    def arguments(self, builder: type) -> dict[str, Any]:
        """Those that Lightning's load_from_checkpoint would build that class with."""
        content = self._content
        saved = content.get("hyper_parameters") if isinstance(content, Mapping) else None
        saved = vars(saved) if isinstance(saved, argparse.Namespace) else saved
        parameters = inspect.signature(builder).parameters.values()
        names = {each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
        # A bare backbone's **kwargs are not for the wrapper's settings.
        is_wrapper = hasattr(builder, "save_hyperparameters")
        takes_all = is_wrapper and any(each.kind == each.VAR_KEYWORD for each in parameters)
        if saved is None:
            return {}
        if content.get("hparams_name") in names:
            chosen = {content["hparams_name"]: saved}
        elif isinstance(saved, Mapping):
            # LightningCLI adds notes of its own, such as _class_path.
            chosen = {key: saved[key] for key in saved if key in names or (takes_all and key[0] != "_")}
        else:
            chosen = {"hyper_parameters": saved} if is_wrapper else {}
        if lost := [key for key, value in chosen.items() if _is_lost(value)]:
            raise RobustcheckError(
                f"Cannot build {self._name} from {self.path}: {listing(lost)} would only load by running "
                "code. Pass the module, or a function that takes nothing and builds it."
            )
        return chosen

    def load_into(self, module: nn.Module, key: str | None) -> None:
        own = module.state_dict()
        wanted = {_tidied(tensor): tensor for tensor in own}
        state = self._state_for(module, wanted.keys(), key)
        weights: Any = OrderedDict((wanted.get(tensor, tensor), value) for tensor, value in state.items())
        if state.keys() == wanted.keys():
            # Without its layers' versions, a file counts as an old one, which MNASNet refuses.
            weights._metadata = getattr(own, "_metadata", None)
        try:
            module.load_state_dict(weights, strict=True)
        except (RuntimeError, ValueError) as error:
            findings = [line.strip()[:300] for line in str(error).splitlines()[1:]]
            findings = findings or [
                f"Only one of them has {listing(sorted(state.keys() ^ wanted.keys()), 4)}"
            ]
            checks = "num_classes and input_size" if "pos_emb" in str(error) else "num_classes"
            raise RobustcheckError(
                f"{self.path} does not fit {self._name}: check the architecture and {checks}. "
                f"{listing(findings, 4)}"
            ) from None

    def _state_for(self, module: nn.Module, wanted: Set[str], key: str | None) -> State:
        spare = _spare_prefixes(module)

        def needed(state: State) -> State:
            return {
                name: each for name, each in state.items() if name in wanted or not name.startswith(spare)
            }

        readings, parts = dict[str, State](), dict[str, State]()
        for place, state in _readings(self._content, ""):
            readings[place] = needed(state)
            for prefix, inner, is_all in _inner_sets(state, wanted):
                if needed(inner).keys() == wanted:
                    (readings if is_all else parts)[f"{place}.{prefix}".lstrip(".")] = needed(inner)
        if not readings:
            raise RobustcheckError(
                f"{self.path} holds no weights. Save them with torch.save(model.state_dict(), path)."
            )
        if key is not None:
            if key not in readings | parts:
                raise unknown(f"checkpoint_key in {self.path}:", key, filter(None, readings | parts))
            readings, parts = (
                {place: state for place, state in each.items() if f"{place}.".startswith(f"{key}.")}
                for each in (readings, parts)
            )
            readings |= {key: parts[key]} if key in parts else {}
        fitting = {place: state for place, state in readings.items() if state.keys() == wanted}
        if parts and not fitting:
            raise RobustcheckError(
                f"{self.path} holds other layers beside those of {self._name}. Pass the module that has "
                "them all, or if you deploy only a part, name it with checkpoint_key=: "
                f"{listing(map(repr, parts))}."
            )
        if all("ema" in place for place in fitting):  # Those are the average of some other set.
            fitting |= parts
        state = min(readings.values(), key=lambda reading: len(reading.keys() ^ wanted))
        others = [other for other in fitting.values() if other is not state]
        if any(not torch.equal(other[tensor], state[tensor]) for other in others for tensor in state):
            raise RobustcheckError(
                f"{self.path} holds several sets of weights for {self._name}. Name the one that you deploy "
                f"with checkpoint_key=: {listing(map(repr, fitting))}."
            )
        return state


def _read(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        return _unpickled(path, [])
    except Exception as error:  # A damaged pickle can raise nearly anything.
        cause = type(error).__name__
    with suppress(Exception):
        with torch.serialization.safe_globals(_HARMLESS):
            unsafe = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        cause = listing(unsafe, 3) or cause
        content = _unpickled(path, [(dict if _is_dict(name) else _Inert, name) for name in unsafe])
        # Lightning keeps all weights as tensors. Elsewhere, an object may be the deployed model.
        if "pytorch-lightning_version" in content:
            return content
    raise RobustcheckError(
        f"Cannot read {path}: it is damaged, or holds objects that only load by running code, as a whole "
        f"pickled model, TorchScript or .pt2 does ({cause}). "
        "Save the weights alone: torch.save(model.state_dict(), path)."
    )


def _unpickled(path: Path, stand_ins: list[Any]) -> Any:
    with torch.serialization.safe_globals([*_HARMLESS, *stand_ins]):
        return torch.load(path, map_location="cpu", weights_only=True)


def _is_dict(name: str) -> bool:
    return name.endswith(".AttributeDict")


def _is_lost(value: object) -> bool:
    value = vars(value) if isinstance(value, argparse.Namespace) else value
    if isinstance(value, Mapping | list | tuple | set):
        return any(map(_is_lost, value.values() if isinstance(value, Mapping) else value))
    return value is _Inert or isinstance(value, _Inert)


def _tidied(name: str) -> str:
    """Without torch.compile's prefix, and with today's names for DenseNet's published weights."""
    name = re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12]\.)", r"\1\2", name)
    return re.sub(r"(^|(?<=\.))_orig_mod\.", "", name)


def _spare_prefixes(module: nn.Module) -> tuple[str, ...]:
    """Of tensors that the module need not have, since no answer depends on them."""
    prefixes = []
    for name, part in module.named_modules():
        start = _tidied(f"{name}.").lstrip(".")
        if type(part).__module__ == nn.CrossEntropyLoss.__module__:
            prefixes.append(start)
        elif getattr(part, "aux_logits", None) is False:
            prefixes += [f"{start}{head}." for head in AUXILIARY_HEADS]
    return tuple(prefixes)


def _inner_sets(state: State, wanted: Set[str]) -> Iterator[tuple[str, State, bool]]:
    """What lies under each prefix that may be the model's, and whether no layer's weights lie beside it."""
    anchor = f".{max(wanted, key=len, default='')}"
    for prefix in [name.removesuffix(anchor) for name in state if name.endswith(anchor)]:
        inner = {
            name[len(prefix) + 1 :]: each for name, each in state.items() if name.startswith(f"{prefix}.")
        }
        beside = [name for name in state if not name.startswith(f"{prefix}.")]
        # A loss's weight or a metric's count is no layer. A head or a BatchNorm is.
        yield prefix, inner, not any(state[name].ndim > 1 or name.endswith(".bias") for name in beside)


def _readings(content: object, place: str) -> Iterator[tuple[str, State]]:
    """Each set of tensors, with and without each layer of wrapping, by the keys that lead to it."""
    if not isinstance(content, Mapping):
        return
    state = {_tidied(str(name)): value for name, value in content.items() if isinstance(value, Tensor)}
    if state:
        yield place, state
    heads = {name.partition(".")[0] for name in state if "." in name}
    inner: dict[object, object] = {name: value for name, value in content.items() if isinstance(name, str)}
    for head in sorted(heads):
        under = {name[len(head) + 1 :]: value for name, value in state.items() if name.startswith(f"{head}.")}
        if head in _HOLDERS or len(under) == len(state):
            inner[head] = under
    for name, value in inner.items():
        yield from _readings(value, f"{place}.{name}".lstrip("."))
