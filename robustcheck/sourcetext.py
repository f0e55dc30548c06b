"""The text of the user's code in one spelling, without its layout, comments and docstrings."""

import ast
import copy
import inspect
import linecache
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import resolve_name
from types import CodeType, FunctionType
from typing import Any, NamedTuple

type Globals = dict[str, Any]


class _File(NamedTuple):
    definitions: dict[tuple[str, int], str]  # by name and first line. Lambdas on one line share an entry.
    bindings: dict[str, list[ast.stmt]]  # by global, the statements that give it a value


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def definition(function: FunctionType) -> str:
    """Bytecode, which differs between Pythons, serves only where there is no text."""
    code = function.__code__
    found = _read(code.co_filename, function.__globals__).definitions
    if text := found.get((code.co_name, code.co_firstlineno)):
        return text
    if code.co_name == "__annotate__" or (
        code.co_filename == "<string>" and "__create_fn__" in code.co_qualname
    ):
        return ""  # Python wrote it.
    return " ".join(
        f"{each.co_code!r} {each.co_names} {[c for c in each.co_consts if not inspect.iscode(c)]}"
        for each in codes_in(code)
    )


def assignments(wanted: Iterable[tuple[Globals, str]], is_own: Callable[[object], bool]) -> set[str]:
    """Where these globals get their values. The values may be a clock's or a counter's; the text is not."""
    texts, seen, waiting = set(), set(), list(wanted)
    while waiting:
        space, name = waiting.pop()
        if (id(space), name) in seen:
            continue
        seen.add((id(space), name))
        for statement in _read(str(space.get("__file__")), space).bindings.get(name, []):
            if isinstance(statement, ast.ImportFrom):
                home = resolve_name(
                    "." * statement.level + (statement.module or ""), space.get("__package__")
                )
                if (module := sys.modules.get(home)) and is_own(module):
                    names = [each.name for each in statement.names if name == (each.asname or each.name)]
                    waiting += [(vars(module), each) for each in names]
            else:
                texts.add(ast.unparse(statement))
                waiting += [(space, each) for each in _names(statement)]
    return texts


def _names(node: ast.AST) -> list[str]:
    return [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]


def _read(file: str, space: Globals) -> _File:
    linecache.checkcache(file)
    return _parse("".join(linecache.getlines(file, space)))


@lru_cache(maxsize=64)
def _parse(text: str) -> _File:
    definitions, bindings = defaultdict[tuple[str, int], str](str), defaultdict[str, list[ast.stmt]](list)
    with suppress(SyntaxError):
        for node in ast.walk(tree := ast.parse(text)):
            if isinstance(node, ast.Lambda):
                definitions["<lambda>", node.lineno] += ast.unparse(node)
            elif isinstance(node, ast.FunctionDef):
                bare = copy.copy(node)
                bare.decorator_list, bare.body = [], node.body[ast.get_docstring(node) is not None :]
                first = node.decorator_list[0] if node.decorator_list else node
                definitions[node.name, first.lineno] = ast.unparse(bare)
        for name, statement in _bindings(tree):
            bindings[name].append(statement)
    return _File(dict(definitions), dict(bindings))


def _bindings(parent: ast.AST) -> Iterator[tuple[str, ast.stmt]]:
    for node in ast.iter_child_nodes(parent):
        match node:
            case ast.Assign(targets=targets):
                yield from ((name, node) for target in targets for name in _names(target))
            case ast.AnnAssign(target=target) | ast.AugAssign(target=target):
                yield from ((name, node) for name in _names(target))
            case ast.ImportFrom(names=names):
                yield from ((each.asname or each.name, node) for each in names)
            case ast.ClassDef(name=owner):
                yield from ((owner, statement) for _, statement in _bindings(node))
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.expr():
                pass
            case _:
                yield from _bindings(node)
