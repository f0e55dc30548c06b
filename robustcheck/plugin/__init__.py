"""The pytest plugin. It loads in every pytest run, so torch and the like load only once a test needs them."""

import pytest

from robustcheck.plugin.fixtures import (
    _robust_data_source,
    _robust_grid,
    _robust_model_spec,
    _robust_point,
    _robust_study,
    robust_data,
    robust_model,
    robustness,
    robustness_study,
    robustness_summary,
)
from robustcheck.plugin.generation import Generator
from robustcheck.plugin.markers import MarkerCheck
from robustcheck.plugin.options import pytest_addoption
from robustcheck.plugin.project import PROJECT, Project
from robustcheck.plugin.recording import Recorder
from robustcheck.plugin.reporter import Reporter
from robustcheck.plugin.selection import Selector
from robustcheck.plugin.starting import pytest_load_initial_conftests, pytest_sessionstart
from robustcheck.plugin.workers import Controller

__all__ = [
    "_robust_data_source",
    "_robust_grid",
    "_robust_model_spec",
    "_robust_point",
    "_robust_study",
    "pytest_addoption",
    "pytest_load_initial_conftests",
    "pytest_sessionstart",
    "robust_data",
    "robust_model",
    "robustness",
    "robustness_study",
    "robustness_summary",
]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "robustcheck(models, data, suite, corruptions, severities, ...): "
        "declare the grid of models, corruptions and severities for the robustness fixtures.",
    )
    project = config.stash[PROJECT] = Project(config)
    markers, controller = MarkerCheck(project), Controller(config)
    selector = Selector(project, markers)
    reporter = Reporter(project, selector, controller)
    for part in (Generator(project), markers, selector, Recorder(project, selector), reporter, controller):
        config.pluginmanager.register(part, f"robustcheck-{type(part).__name__.lower()}")
