"""The user's own code that a function or module leads to, and the values that this code names.

It is found by reading, so nothing runs. What a library's object holds is out of its sight.
"""

import argparse
import dis
import sys
import sysconfig
from collections.abc import Container, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from inspect import getattr_static
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor, nn

from robustcheck.digests import digest
from robustcheck.sourcetext import Globals, assignments, codes_in, definition

_LIBRARIES = frozenset({"torch", "torchvision", "timm", "transformers", "robustcheck"})
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_LEAVES = (int, float, str, bytes, Tensor)
_EVERY_MODULES = frozenset(vars(nn.Module()))
# A longer list, or arrays with more values in all, is data. It counts by its identity and length.
_MOST_ITEMS = 1024
_MOST_VALUES = 2**20

_sources = WeakKeyDictionary[FunctionType, set[str]]()


class Link(NamedTuple):
    """`holder` names `value`. A list or dict holds all its items under one name, None."""

    holder: object
    name: str | None
    value: Any

    @property
    def key(self) -> Hashable:
        return id(self.holder), self.name


def is_library_class(kind: object) -> bool:
    return package_of(kind) in _LIBRARIES


def is_library_module(module: nn.Module) -> bool:
    """Whether all the code that it runs is torch's, torchvision's, timm's or transformers'."""
    return all(is_library_class(type(part)) for part in module.modules()) and not _Walk(module).functions


def modules_in(root: object) -> list[nn.Module]:
    """The torch modules that `root` reaches, other than as its own layers."""
    found = {id(each): each for each in _Walk(root).seen.values() if _is(each, nn.Module)}
    layers = {id(each) for each in root.modules()} if isinstance(root, nn.Module) else set()
    return [each for key, each in found.items() if key not in layers]


def code_digest(root: object, numbers: bool = False) -> str:
    """The same on any machine. `numbers` adds those that the code names and does not change itself."""
    walk = _Walk(root)
    for function, named in walk.functions.items():
        if function not in _sources:
            _sources[function] = {definition(function), *assignments(named, walk.is_own)}
    counters = numbers and {
        step.argval
        for code in walk.codes()
        for step in dis.get_instructions(code)
        if step.opname in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR") and code.co_name != "__init__"
    }
    values = [
        (link.name, link.value)
        for link in walk.links
        if numbers and type(link.value) in (int, float, bool) and link.name not in (counters or ())
    ]
    return digest(sorted({text for function in walk.functions for text in _sources[function]} - {""}), values)


def snapshot(root: object, ignored: Container[Hashable] = ()) -> dict[Hashable, object]:
    """Within one process, it changes when the code does, or a value that the code names."""
    marker = _Marker()
    marks = {link.key: marker.mark(link.value) for link in _Walk(root).links}
    return {key: mark for key, mark in marks.items() if key not in ignored}


def code_of_test(test: object, fixtures: Iterable[object]) -> list[CodeType]:
    """With the helpers that it calls, imports or is given. Other tests of its class are no helpers."""
    roots = [getattr(test, "__func__", test), *fixtures]
    instance, asked = getattr(test, "__self__", None), set[str]()
    while True:
        walk = _Walk(*roots)
        names = {name for code in walk.codes() for name in code.co_names}
        if names <= asked:
            return list(walk.codes())
        asked |= names
        imported = filter(walk.is_own, filter(None, map(sys.modules.get, names)))
        roots += [getattr_static(owner, name, None) for owner in (instance, *imported) for name in names]


def can_fail(codes: Iterable[CodeType]) -> bool:
    """Whether it holds an assertion of any kind."""
    return any(
        any("assert" in name.lower() or name in ("fail", "check") for name in code.co_names)
        or any(step.opname == "RAISE_VARARGS" for step in dis.get_instructions(code))
        for code in codes
    )


class _Walk:
    def __init__(self, root: Any, *others: object) -> None:
        self.links: list[Link] = []
        self.functions: dict[
            FunctionType, list[tuple[Globals, str]]
        ] = {}  # each with the globals that it names
        self.seen: dict[int, Any] = {}
        # The user's package may be installed like a library.
        first = [*map(type, root.modules())] if _is(root, nn.Module) else [root]
        self._homes = {*map(package_of, first)} - _LIBRARIES - sys.stdlib_module_names
        waiting = [*others, root]
        while waiting:
            if id(value := waiting.pop()) in self.seen or _is(value, _LEAVES):
                continue
            self.seen[id(value)] = value
            for link in self._links(value):
                self.links.append(link)
                waiting += link.value if link.name is None else [link.value]

    def codes(self) -> Iterator[CodeType]:
        return (code for function in self.functions for code in codes_in(function.__code__))

    def is_own(self, thing: object) -> bool:
        if (package := package_of(thing)) in self._homes:
            return True
        if package in _LIBRARIES or package in sys.stdlib_module_names:
            return False
        home = thing if isinstance(thing, ModuleType) else sys.modules.get(package)
        return not _is_installed(str(getattr(home, "__dict__", {}).get("__file__")))

    def _links(self, value: Any) -> Iterator[Link]:
        named: dict[str, Any] = {}
        if _is(value, list | tuple | dict):
            items = [*(value.values() if _is(value, dict) else value)] if len(value) <= _MOST_ITEMS else []
            yield Link(value, None, (len(value), *items))
        elif _is(value, FunctionType):
            yield from self._function_links(value)
        elif _is(value, nn.Module):
            for part in value.modules():
                yield from self._attribute_links(part)
        elif _is(value, type):
            yield from self._class_links(value)
        elif _is(value, MethodType):
            named = {"function": value.__func__, "owner": value.__self__}
        elif _is(value, partial):
            named = {"function": value.func, "arguments": value.args, "keywords": value.keywords}
        elif _is(value, property | cached_property):
            named = {"function": value.fget if _is(value, property) else value.func}
        elif _is(value, SimpleNamespace | argparse.Namespace) or self.is_own(type(value)):
            yield from self._attribute_links(value)
        elif _is(value, staticmethod | classmethod) or hasattr(type(value), "cache_clear"):
            named = {"function": value.__wrapped__}
        yield from (Link(value, name, each) for name, each in named.items())

    def _attribute_links(self, instance: object) -> Iterator[Link]:
        yield Link(instance, "__class__", type(instance))
        is_layer = _is(instance, nn.Module)
        # LoadedModel.state() covers a library layer's plain settings.
        only_code = is_layer and is_library_class(type(instance))
        for name, value in [*_attributes(instance).items()]:
            if not (is_layer and name in _EVERY_MODULES) and (callable(value) or not only_code):
                yield Link(instance, name, value)

    def _class_links(self, kind: type) -> Iterator[Link]:
        yield Link(kind, "__bases__", kind.__bases__)
        is_own = self.is_own(kind)
        for name, value in [*vars(kind).items()]:
            if _is(value, FunctionType):  # A library's method may have been replaced.
                if is_own or not _is_installed(value.__code__.co_filename):
                    yield Link(kind, name, value)
            elif is_own and not name.startswith(("__", "_abc_")):
                yield Link(kind, name, value)

    def _function_links(self, function: FunctionType) -> Iterator[Link]:
        code = function.__code__
        # A decorator copies __module__, so go by where the code was written.
        package = str(function.__globals__.get("__name__")).partition(".")[0]
        is_own = package in self._homes or not (package in _LIBRARIES or _is_installed(code.co_filename))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                if is_own or callable(cell.cell_contents):
                    yield Link(function, name, cell.cell_contents)
        if not is_own:
            return
        named = self.functions.setdefault(function, [])
        yield Link(function, "__defaults__", function.__defaults__)
        yield Link(function, "__kwdefaults__", function.__kwdefaults__)
        names = dict.fromkeys(name for each in codes_in(code) for name in each.co_names)
        spaces = [function.__globals__]
        for space in spaces:
            for name in filter(space.__contains__, names):
                named.append((space, name))
                yield Link(space, name, value := space[name])
                if _is(value, ModuleType) and all(vars(value) is not each for each in spaces):
                    spaces += [vars(value)] if self.is_own(value) else []


def package_of(thing: Any) -> str:
    name = thing.__name__ if _is(thing, ModuleType) else getattr(thing, "__module__", None)
    return str(name).partition(".")[0]


def _is_installed(file: str) -> bool:
    return file.startswith((*_INSTALLED, "<frozen")) or "site-packages" in file or "dist-packages" in file


def _is(value: object, kind: Any) -> bool:
    """isinstance would believe a mock or a proxy, and run its code."""
    return issubclass(type(value), kind)


def _attributes(instance: object) -> dict[str, Any]:
    """Its slots too. Its own __getattr__ is never asked."""
    kinds = type(instance).__mro__
    slots = [name for kind in kinds for name, each in vars(kind).items() if _is(each, MemberDescriptorType)]
    found: dict[str, Any] = {}
    for name in ("__dict__", *slots):
        with suppress(AttributeError):
            value = object.__getattribute__(instance, name)
            found.update(value if name == "__dict__" else {name: value})
    return found


class _Marker:
    """What stands for a value in a snapshot."""

    def __init__(self) -> None:
        self._values_left = _MOST_VALUES

    def mark(self, value: Any) -> object:
        if _is(value, tuple):
            return [each if _is(each, str) else self._lone_mark(each) for each in value]
        return self._lone_mark(value)

    def _lone_mark(self, value: Any) -> object:
        if _is(value, int | float | str | np.generic):
            return repr(value)
        with suppress(RuntimeError, TypeError, ValueError):  # It has no values, or they are of an odd kind.
            if _is(value, Tensor) and self._affords(value.numel()):
                return digest(value.detach().cpu().double().numpy())
            if _is(value, np.ndarray) and value.dtype.kind in "biuf" and self._affords(value.size):
                return digest(value)
        return id(value)

    def _affords(self, values: int) -> bool:
        # A long list of images must not crowd out a mean or a threshold.
        if is_small := values <= _MOST_ITEMS or values <= self._values_left:
            self._values_left -= values
        return is_small
