"""The error for input that cannot be used, and the phrases that its messages share."""

import sys
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral
from typing import TYPE_CHECKING, Any

from robustcheck.wording import Message, Setting, Text

if TYPE_CHECKING:
    from pydantic import ValidationError


class RobustcheckError(ValueError):
    """Something cannot be measured or judged as asked. The message names the cause and the fix."""

    def __init__(self, message: Text) -> None:
        self.message = Message(message)
        super().__init__(str(self.message))


def listing(items: Iterable[object], most: int = 20, between: str = ", ") -> str:
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return between.join(names[:most]) + rest


def assignments(values: Mapping[str, object], between: str = ", ") -> str:
    return between.join(f"{name}={value}" for name, value in values.items())


def unknown(kind: Text, name: object, known: Iterable[object], advice: Text = "") -> RobustcheckError:
    """An error for a name that is not among `known`, with the nearest one that is."""
    choices = {str(choice).lower(): choice for choice in known}
    nearest = get_close_matches(str(name).lower(), choices, n=1)
    guess = f" Did you mean {choices[nearest[0]]!r}?" if nearest else ""
    names, rest = listing(choices.values()) or "none", t" {advice}" if advice else ""
    return RobustcheckError(t"Unknown {kind} {name!r}.{guess} Known: {names}.{rest}")


def invalid(subject: str, error: ValidationError) -> RobustcheckError:
    """Restate pydantic's findings as the rule and the value received, on one line."""
    problems = []
    for problem in error.errors():
        place = ".".join(map(str, problem["loc"]))
        rule = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if problem["type"] == "missing":
            problems.append(f"{place} is missing")
        elif problem["type"] == "extra_forbidden":
            problems.append(f"{place} is not a known key")
        else:
            problems.append(f"{place} {rule}, got {problem['input']!r}" if place else rule)
    return RobustcheckError(f"{subject}: {'; '.join(problems)}.")


def newer_format(file: object, found: int, known: int) -> RobustcheckError:
    return RobustcheckError(f"{file} has format {found}, newer than {known}. Upgrade pytest-robustcheck.")


def whole_number(name: str | Setting, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise RobustcheckError(t"{name} must be a whole number of at least {least}, got {value!r}.")
    return int(value)


def require(module: str, extra: str) -> Any:
    """Import what an optional feature needs."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise RobustcheckError(f"This needs {package} ({error}). {installing(package, extra)}") from None


def installing(package: str, extra: str) -> str:
    if package in ("onnxruntime", "ray") and sys.version_info >= (3, 15):
        return (
            f"The `{extra}` extra leaves {package} out on Python 3.15, for which it had no build. "
            f"Use Python 3.14, or install {package} once it has one."
        )
    return f"Install it, or the `{extra}` extra of pytest-robustcheck."
