"""What cells and summaries share: the checks that were made of them, and their slices."""

from collections.abc import Callable, Sequence
from typing import Any

from robustcheck.errors import unknown
from robustcheck.gates.bounds import Check, enforce
from robustcheck.gates.classes import Verdict
from robustcheck.gates.subject import Subject
from robustcheck.wording import Text


class Judged:
    title: str

    def __init__(self) -> None:
        self.checks: list[Check] = []
        self.notes: list[str] = []

    def __repr__(self) -> str:
        return f"<{self.title}>"

    def _enforce(self, verdicts: Sequence[Verdict], explain: Callable[[list[Check]], Sequence[Text]]) -> None:
        __tracebackhide__ = True
        checks = [check for each in verdicts for check in each.checks]
        notes = [note for each in verdicts for note in each.notes]
        self.checks += checks
        self.notes += notes
        enforce(self.title, checks, lambda: [*explain(checks), *notes])


class _Named[Value](dict[str, Value]):
    def __init__(self, kind: str, values: dict[str, Value]) -> None:
        super().__init__(values)
        self._kind = kind

    def __missing__(self, key: object) -> Value:
        if str(key) not in self:
            raise unknown(self._kind, key, self, "" if self else "Declare them with slices= in the marker.")
        return self[str(key)]


def slices_of[Part](subject: Subject, make: Callable[[str, str], Part]) -> dict[str, dict[Any, Part]]:
    parts: dict[str, Any] = {
        name: _Named(
            f"value of the slice {name}:", {value: make(name, value) for value in sorted(set(values))}
        )
        for name, values in subject.slices.items()
    }
    return _Named("slice", parts)
