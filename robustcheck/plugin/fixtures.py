"""The fixtures.

The private ones carry the parameters. Whether one is among a test's fixtures also tells whether the
public fixture above it is ours or a user's override.
"""

from typing import TYPE_CHECKING, Any

import pytest

from robustcheck.errors import RobustcheckError
from robustcheck.plugin.project import PROJECT

if TYPE_CHECKING:
    from robustcheck.data.imageset import ImageSet
    from robustcheck.gates.cell import Cell
    from robustcheck.gates.summary import Summary
    from robustcheck.models.loaded import LoadedModel
    from robustcheck.studies.running import StudyRun

# The cells and summaries that a test was given, each after the summary that it belongs to.
JUDGED = pytest.StashKey[list[tuple["Summary", "Cell | Summary"]]]()
STUDIED = pytest.StashKey["StudyRun"]()


def _parameter(request: pytest.FixtureRequest) -> Any:
    if not hasattr(request, "param"):
        raise RobustcheckError(
            "robustcheck's fixtures must be arguments of the test or of its fixtures: they decide how many "
            "tests there are, so getfixturevalue() comes too late."
        )
    return request.param


@pytest.fixture(scope="session")
def _robust_model_spec(request: pytest.FixtureRequest) -> Any:
    return _parameter(request)


@pytest.fixture(scope="session")
def _robust_data_source(request: pytest.FixtureRequest) -> Any:
    return _parameter(request)


@pytest.fixture
def _robust_point(request: pytest.FixtureRequest) -> Any:
    return _parameter(request)


@pytest.fixture
def _robust_grid(request: pytest.FixtureRequest) -> Any:
    return _parameter(request)


@pytest.fixture(scope="session")
def robust_model(pytestconfig: pytest.Config, _robust_model_spec: Any) -> LoadedModel:
    """The loaded or trained model. Override it with a fixture that returns a robustcheck.Model."""
    return pytestconfig.stash[PROJECT].run.model(_robust_model_spec)


@pytest.fixture(scope="session")
def robust_data(pytestconfig: pytest.Config, _robust_data_source: Any) -> ImageSet:
    """The held-out images. Override it with a fixture that returns anything that data= takes."""
    return pytestconfig.stash[PROJECT].run.data(_robust_data_source.source, _robust_data_source.task)


# The data comes first, so that missing data is found before a model trains.
@pytest.fixture
def robustness(
    request: pytest.FixtureRequest, _robust_grid: Any, _robust_point: Any, robust_data: Any, robust_model: Any
) -> Cell:
    """One model under one corruption at one severity, with its figures and check()."""
    summary = request.config.stash[PROJECT].run.summary(robust_model, robust_data, _robust_grid.grid)
    cell = next(cell for cell in summary.cells if cell.point == _robust_point)
    request.node.stash.setdefault(JUDGED, []).append((summary, cell))
    return cell


@pytest.fixture
def robustness_summary(
    request: pytest.FixtureRequest, _robust_grid: Any, robust_data: Any, robust_model: Any
) -> Summary:
    """One model over the whole declared grid, with its means, its worst cell, mCE and check()."""
    summary = request.config.stash[PROJECT].run.summary(robust_model, robust_data, _robust_grid.grid)
    request.node.stash.setdefault(JUDGED, []).append((summary, summary))
    return summary


@pytest.fixture
def robustness_study(request: pytest.FixtureRequest, _robust_grid: Any, _robust_study: Any) -> StudyRun:
    """A recipe swept over corruption, pollution and seed, with its means and standard deviations."""
    study = request.node.stash[STUDIED] = request.config.stash[PROJECT].study(_robust_study)
    return study


@pytest.fixture
def _robust_study(request: pytest.FixtureRequest) -> Any:
    return _parameter(request)
