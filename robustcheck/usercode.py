"""The user's own code that a function or module leads to, and the values that this code names.

It is found by reading, so nothing runs. What a library's object holds is out of its sight.
"""

import argparse
import ast
import copy
import dis
import inspect
import linecache
import sys
import sysconfig
from collections.abc import Container, Hashable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from robustcheck.digests import digest

_LIBRARIES = frozenset({"torch", "torchvision", "timm", "transformers", "robustcheck"})
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_EVERY_MODULES = frozenset(vars(nn.Module()))
# A longer list, or a larger array, is data. It counts by its identity and length.
_MOST_ITEMS = 1024
_MOST_VALUES = 2**20

_sources = WeakKeyDictionary[FunctionType, str]()


class Link(NamedTuple):
    """`holder` names `value`. A list or dict holds all its items under one name, None."""

    holder: object
    name: str | None
    value: Any

    @property
    def key(self) -> Hashable:
        return id(self.holder), self.name


def is_library_class(kind: object) -> bool:
    return _package(kind) in _LIBRARIES


def is_library_module(module: nn.Module) -> bool:
    """Whether all the code that it runs is torch's, torchvision's, timm's or transformers'."""
    return all(is_library_class(type(part)) for part in module.modules()) and not _Walk(module).functions


def modules_in(root: object) -> list[nn.Module]:
    """The torch modules that `root` reaches, other than as its own layers."""
    found = {id(each): each for each in _Walk(root).seen.values() if isinstance(each, nn.Module)}
    layers = {id(each) for each in root.modules()} if isinstance(root, nn.Module) else set()
    return [each for key, each in found.items() if key not in layers]


def code_digest(root: object, numbers: bool = False) -> str:
    """The same on any machine, whatever the layout and comments. `numbers` adds those that the code names."""
    walk = _Walk(root)
    named = [
        (link.name, link.value) for link in walk.links if numbers and type(link.value) in (int, float, bool)
    ]
    return digest(sorted({*map(_source, walk.functions)}), named)


def snapshot(root: object, ignored: Container[Hashable] = ()) -> dict[Hashable, object]:
    """Within one process, it changes when the code does, or a value that the code names."""
    return {link.key: _mark(link.value) for link in _Walk(root).links if link.key not in ignored}


def names_in(function: object) -> set[str]:
    """The globals and attributes that it uses, or a helper of the user's that it calls."""
    return {name for code in _Walk(function).codes() for name in code.co_names}


def can_fail(test: object) -> bool:
    """Whether a test, or a helper of the user's that it calls, holds an assertion of any kind."""
    steps = (step for code in _Walk(test).codes() for step in dis.get_instructions(code))
    return any("assert" in name.lower() or name in ("fail", "check") for name in names_in(test)) or any(
        step.opname == "RAISE_VARARGS" for step in steps
    )


class _Walk:
    def __init__(self, root: object) -> None:
        self.links: list[Link] = []
        self.functions: list[FunctionType] = []
        self.seen: dict[int, object] = {}
        # The user's package may be installed like a library.
        first = [*map(type, root.modules())] if isinstance(root, nn.Module) else [root]
        self._homes = {*map(_package, first)} - _LIBRARIES - sys.stdlib_module_names
        waiting = [root]
        while waiting:
            if id(value := waiting.pop()) in self.seen or isinstance(
                value, int | float | str | bytes | Tensor
            ):
                continue
            self.seen[id(value)] = value
            for link in self._links(value):
                self.links.append(link)
                waiting += link.value if link.name is None else [link.value]

    def codes(self) -> Iterator[CodeType]:
        return (code for function in self.functions for code in _codes(function.__code__))

    def _is_own(self, thing: object) -> bool:
        if (package := _package(thing)) in self._homes:
            return True
        if package in _LIBRARIES or package in sys.stdlib_module_names:
            return False
        home = thing if isinstance(thing, ModuleType) else sys.modules.get(package)
        return not _is_installed(str(getattr(home, "__dict__", {}).get("__file__")))

    def _links(self, value: Any) -> Iterator[Link]:
        named: dict[str, Any] = {}
        if isinstance(value, list | tuple | dict):
            items = (
                [*(value.values() if isinstance(value, dict) else value)] if len(value) <= _MOST_ITEMS else []
            )
            yield Link(value, None, (len(value), *items))
        elif isinstance(value, FunctionType):
            yield from self._function_links(value)
        elif isinstance(value, nn.Module):
            for part in value.modules():
                yield from self._attribute_links(part)
        elif isinstance(value, type):
            yield from self._class_links(value)
        elif isinstance(value, MethodType):
            named = {"function": value.__func__, "owner": value.__self__}
        elif isinstance(value, partial):
            named = {"function": value.func, "arguments": value.args, "keywords": value.keywords}
        elif isinstance(value, property | cached_property):
            named = {"function": value.fget if isinstance(value, property) else value.func}
        elif isinstance(value, SimpleNamespace | argparse.Namespace) or self._is_own(type(value)):
            yield from self._attribute_links(value)
        elif isinstance(value, staticmethod | classmethod) or hasattr(type(value), "cache_clear"):
            named = {"function": value.__wrapped__}
        yield from (Link(value, name, each) for name, each in named.items())

    def _attribute_links(self, instance: object) -> Iterator[Link]:
        yield Link(instance, "__class__", type(instance))
        is_layer = isinstance(instance, nn.Module)
        # LoadedModel.state() covers a library layer's plain settings.
        only_code = is_layer and is_library_class(type(instance))
        for name, value in [*getattr(instance, "__dict__", {}).items()]:
            if not (is_layer and name in _EVERY_MODULES) and (callable(value) or not only_code):
                yield Link(instance, name, value)

    def _class_links(self, kind: type) -> Iterator[Link]:
        yield Link(kind, "__bases__", kind.__bases__)
        is_own = self._is_own(kind)
        for name, value in [*vars(kind).items()]:
            if isinstance(value, FunctionType):  # A library's method may have been replaced.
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
        self.functions.append(function)
        yield Link(function, "__defaults__", function.__defaults__)
        yield Link(function, "__kwdefaults__", function.__kwdefaults__)
        names = dict.fromkeys(name for each in _codes(code) for name in each.co_names)
        spaces = [function.__globals__]
        for space in spaces:
            for name in filter(space.__contains__, names):
                yield Link(space, name, value := space[name])
                if isinstance(value, ModuleType) and all(vars(value) is not each for each in spaces):
                    spaces += [vars(value)] if self._is_own(value) else []


def _package(thing: object) -> str:
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    return str(name).partition(".")[0]


def _is_installed(file: str) -> bool:
    return file.startswith((*_INSTALLED, "<frozen")) or "site-packages" in file or "dist-packages" in file


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _mark(value: object) -> object:
    if isinstance(value, tuple):
        return [each if isinstance(each, str) else _lone_mark(each) for each in value]
    return _lone_mark(value)


def _lone_mark(value: object) -> object:
    if isinstance(value, int | float | str | np.generic):
        return repr(value)
    if isinstance(value, Tensor) and value.layout == torch.strided and value.numel() <= _MOST_VALUES:
        with suppress(RuntimeError, TypeError):  # It has no values, or they are of an odd kind.
            return digest(value.detach().cpu().double().numpy())
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size <= _MOST_VALUES:
        return digest(value)
    return id(value)


def _source(function: FunctionType) -> str:
    """Its text, in one spelling. Bytecode, which differs between Pythons, serves only where there is none."""
    if function not in _sources:
        code = function.__code__
        linecache.checkcache(code.co_filename)
        found = _definitions("".join(linecache.getlines(code.co_filename, function.__globals__)))
        _sources[function] = found.get((code.co_name, code.co_firstlineno)) or " ".join(
            f"{each.co_code!r} {each.co_names} {[c for c in each.co_consts if not inspect.iscode(c)]}"
            for each in _codes(code)
        )
    return _sources[function]


@lru_cache(maxsize=64)
def _definitions(text: str) -> dict[tuple[str, int], str]:
    """By name and first line. Lambdas on one line share an entry."""
    found: dict[tuple[str, int], str] = {}
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Lambda):
                found["<lambda>", node.lineno] = found.get(("<lambda>", node.lineno), "") + ast.unparse(node)
            elif isinstance(node, ast.FunctionDef):
                bare = copy.copy(node)
                bare.decorator_list, bare.body = [], node.body[ast.get_docstring(node) is not None :]
                found[node.name, (node.decorator_list[0] if node.decorator_list else node).lineno] = (
                    ast.unparse(bare)
                )
    return found
