"""Noticing that a test has changed a model since it last ran."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from robustcheck.models.hidden import hidden_modules
from robustcheck.models.loaded import LoadedModel, tensors_digest, weights_of
from robustcheck.usercode import snapshot


class Watch:
    def __init__(self, model: LoadedModel) -> None:
        self._model = model
        self._hidden = hidden_modules(model.module)
        self._state = self._current_state()
        # What running the model itself changes, such as a log of its calls, says nothing of a test.
        self._volatile: set[Hashable] = set()
        self._named = self._snapshot()
        self._is_paused = self._has_run = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While no test's code runs, the weights are read once, and not for each pass."""
        if self._is_paused or self.has_changed():
            yield
            return
        self._is_paused, self._has_run = True, False
        try:
            yield
        finally:
            self._is_paused = False
            if self._has_run:
                self.after_running()

    def _snapshot(self) -> dict[Hashable, object]:
        transform = self._model.transform
        return snapshot(self._model.module, self._volatile) | snapshot(
            transform and transform.function, self._volatile
        )

    def _current_state(self) -> object:
        return self._model.state(), tensors_digest(weights_of(*self._hidden))

    def has_changed(self) -> bool:
        if self._is_paused:
            return False
        now = self._snapshot()
        # Whatever is new hangs from something that has changed.
        is_renamed = any(now.get(key, mark) != mark for key, mark in self._named.items())
        return is_renamed or self._current_state() != self._state

    def after_running(self) -> None:
        self._has_run = True
        if self._is_paused:
            return
        now = self._snapshot()
        self._volatile |= {key for key, mark in self._named.items() if now.get(key, mark) != mark}
        self._hidden = hidden_modules(self._model.module)
        self._state, self._named = self._current_state(), now
