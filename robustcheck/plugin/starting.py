"""A run that cannot start, as when conftest.py does not import, must not leave the last run's report."""

from contextlib import suppress

import pytest

from robustcheck.configuration import Configuration
from robustcheck.errors import RobustcheckError

_HAS_STARTED = pytest.StashKey[bool]()
_NO_RUN = ("help", "version", "markers", "collectonly", "setuponly", "showfixtures", "cacheshow")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    options = early_config.known_args_namespace
    if any(getattr(options, name, None) for name in _NO_RUN):
        return

    def withdraw() -> None:
        if not early_config.stash.get(_HAS_STARTED, False):
            here = early_config.invocation_params.dir
            with suppress(RobustcheckError):  # The first error says more.
                project = Configuration(
                    early_config.rootpath, here, lambda name: getattr(options, f"robust_{name}", None)
                )
                if project.location("report"):
                    from robustcheck.session import Session

                    Session(project).withdraw_report()

    early_config.add_cleanup(withdraw)


@pytest.hookimpl(trylast=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    session.config.stash[_HAS_STARTED] = True
