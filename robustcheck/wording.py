"""Messages that carry the settings which they are about, so that each interface can spell those its way."""

import shlex
from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from string.templatelib import Template, convert
from typing import Any, Literal, NamedTuple

type Text = str | Template | Message


class Setting(NamedTuple):
    """By name, the value to show, or "" for none."""

    # Of the run, of the marker or a Model, inside Model(), inside Data().
    kind: Literal["option", "keyword", "detail", "field"]
    values: dict[str, Any]


def option(name: str, value: str = "") -> Setting:
    return Setting("option", {name: value})


def keywords(**values: Any) -> Setting:
    return Setting("keyword", values)


def details(**values: Any) -> Setting:
    return Setting("detail", values)


def data_fields(**values: Any) -> Setting:
    return Setting("field", values)


def in_pytest(setting: Setting) -> str:
    if setting.kind == "option":
        return _flags(setting, "--robust-").replace("data-path", "data", 1)
    text = ", ".join(f"{name}={_literal(value)}" for name, value in setting.values.items())
    return {"detail": f"Model({text})", "field": f"Data({text})"}.get(setting.kind, text)


def in_command(setting: Setting) -> str:
    return _flags(setting, "--")


def in_evaluate(setting: Setting) -> str:
    ((name, value), *_) = setting.values.items()
    if setting.kind != "option":
        return in_pytest(setting)
    return {
        "no_cache": "cache=False",
        "save_baseline": f".save_baseline({value})",
        "data_path": f'data_paths={{"{value.partition("=")[0]}": PATH}}' if value else "data_paths=",
    }.get(name, f"{name}={_literal(value) if value.islower() else value}")


def _literal(value: object) -> str:
    if value in (..., [...]):
        return "..." if value is ... else "[...]"
    return f'"{value}"' if value and isinstance(value, str) else str(value)


def _flags(setting: Setting, prefix: str) -> str:
    def typed(value: Any) -> str:
        if isinstance(value, list | tuple):
            return "" if ... in value else shlex.quote(",".join(map(str, value)))
        return f"{float(value):g}" if isinstance(value, Real) else "" if value is ... else str(value)

    return ", ".join(f"{prefix}{k.replace('_', '-')} {typed(v)}".strip() for k, v in setting.values.items())


class Message:
    """As text, it is spelled for pytest."""

    def __init__(self, *texts: Text) -> None:
        self.parts = [part for text in texts for part in _parts(text)]

    @classmethod
    def lines(cls, texts: Iterable[Text]) -> Message:
        return cls(*[part for text in texts for part in ("\n", text)][1:])

    def spelled(self, spell: Callable[[Setting], str]) -> str:
        return "".join(part if isinstance(part, str) else spell(part) for part in self.parts)

    def __str__(self) -> str:
        return self.spelled(in_pytest)

    def __repr__(self) -> str:
        return repr(str(self))


def _parts(value: object) -> Iterator[str | Setting]:
    if isinstance(value, Template):
        for each in value:
            if isinstance(each, str):
                yield each
            elif each.conversion or each.format_spec:
                yield format(convert(each.value, each.conversion), each.format_spec)
            else:
                yield from _parts(each.value)
    elif isinstance(value, Message):
        yield from value.parts
    else:
        yield value if isinstance(value, Setting) else str(value)
