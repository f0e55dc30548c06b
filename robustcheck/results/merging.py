"""Joining the results of jobs that each ran a part of a grid."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import Path

from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError, listing
from robustcheck.files import without_folders
from robustcheck.results.assembling import Results
from robustcheck.results.schema import (
    Document,
    Entry,
    Judged,
    Records,
)
from robustcheck.stats.sameness import is_same_loss

_ADVICE = {
    "weights": "Give every job the same checkpoint. Trainings on two machines do not give the same weights.",
    "loss": "Run every job with the same code and weights, and give different models different names.",
    "commit": "Run every job on one commit, and leave out results of earlier runs.",
}


def merge(documents: Mapping[Path, Document]) -> Document:
    protocols, losses, results, partial, errors = {}, {}, Results(Path.cwd()), [], []
    for path, document in documents.items():
        protocols[path], losses[path] = _protocol(document), _losses(document)
        _enter(path, document, results)
        _enter(path, document, alone := Results())
        # What follows from missing cells and tests is worked out again for the whole.
        derived = alone.document().partial_reasons
        partial += [f"in {path}, {why}" for why in document.partial_reasons if why not in derived]
        errors += [f"In {path}: {error}" for error in document.errors]
    for first, second in combinations(documents, 2):
        for (kind, name), ours in protocols[first].items():
            if ours.isdisjoint(theirs := protocols[second].get((kind, name), ours)):
                raise _differing(first, second, kind, name, min(ours), min(theirs))
        for (name, key), loss in losses[first].items():
            if not is_same_loss(loss, other := losses[second].get((name, key), loss)):
                raise _differing(first, second, "loss", name, f"{loss:.4g}", f"{other:.4g}")
    return results.document(partial, errors)


def _differing(first: Path, second: Path, kind: str, name: str, ours: str, theirs: str) -> RobustcheckError:
    advice = _ADVICE.get(kind, "Run every job with the same options, files and versions.")
    return RobustcheckError(
        f"{first} and {second} differ in their {kind}{f' for {name}' if name else ''}: "
        f"{ours} and {theirs}. {advice}"
    )


def commit_of(commit: str | None) -> str | None:
    """A job that writes into its checkout makes it dirty, and is on the same commit still."""
    return commit and commit.removesuffix("-dirty")


def _protocol(document: Document) -> dict[tuple[str, str], set[str]]:
    """What two jobs must agree in where both have it. One run can hold several values under one name."""
    found: dict[tuple[str, str], set[str]] = {}

    def note(kind: str, name: str, value: object) -> None:
        found.setdefault((kind, name), set()).add(str(value))

    if run := document.run:
        for key in ("seed", "limit", "precision"):
            note(key, "", getattr(run, key))
        note("version", "robustcheck", run.versions["robustcheck"])
        if commit := commit_of(run.commit):
            note("commit", "", commit)
    # Each test function may have arrays, an input size and a table of values of its own.
    tests = [test for test in document.tests if "::" in test.name]
    places = {key: f" in {test.name.partition('[')[0]}" for test in tests for key in test.judged}
    judged = (*document.cells, *document.grids)
    places |= {each.subject: places[each.id] for each in judged if each.id in places}
    for subject in document.subjects:
        place = places.get(subject.id, "")
        note("images", subject.data + (place if subject.data == "arrays" else ""), subject.data_digest)
        note("weights", subject.model, subject.weights_digest)
        if code := subject.code_digest:
            note("code", subject.model, code)
        note("preprocessing", subject.model + place, subject.preprocessing)
    for cell in document.cells:
        place = places.get(cell.id, places.get(cell.subject, ""))
        note("version", cell.corruption, cell.corruption_version)
        if signature := cell.signature:
            note("code", cell.corruption, signature["code"])
        note("parameters", f"{cell.name} of suite {cell.suite}{place}", cell.parameters)
        if cell.reference and cell.reference.weights_digest:
            note("weights", cell.reference.model, cell.reference.weights_digest)
    return found


def _losses(document: Document) -> dict[tuple[str, object], float]:
    """Where two jobs measured one thing, these show a change to code, which the protocol cannot."""
    found: dict[tuple[str, object], float] = {
        (f"{each.model} on clean images", each.id): each.clean.value("loss") for each in document.subjects
    }
    for cell in document.cells:
        found[f"{cell.model} under {cell.name}", (cell.id, cell.images)] = cell.value("loss")
        if (reference := cell.reference) and reference.clean_loss is not None:
            found[f"the reference {reference.model}", cell.subject] = reference.clean_loss
    return found


def _enter(path: Path, document: Document, results: Results) -> None:
    job = digest(document.model_dump(include={"run", "tests"}))
    records = {name: getattr(document, name) for name in Records.model_fields}
    results.add(Entry(**records, work={job + each.id: each for each in document.subjects}))
    results.declared |= {test.name: test for test in document.declared_tests}
    # The file keeps checks by cell, not by test. They go with the first test that judged the cell.
    unclaimed: dict[str, Judged] = {each.id: each for each in (*document.cells, *document.grids)}
    for test in document.tests:
        # Outside pytest, a test's name does not tell its data or suite.
        earlier = results.tests.get(name := test.name, test).judged
        if earlier and test.judged and earlier != test.judged:
            name += f" in {without_folders(str(path), Path.cwd())}"
        results.add_test(
            name, test.outcome, test.message, [unclaimed.pop(key, Judged(id=key)) for key in test.judged]
        )


def missing_cells(document: Document) -> Iterator[str]:
    """A line for each grid that lacks some."""
    measured = {cell.id for cell in document.cells}
    for grid in document.grids:
        if names := [cell.name for cell in grid.declared if cell.id not in measured]:
            yield f"Missing cells of {grid.model} on {grid.data}: {listing(names, 100)}."


def missing_models(document: Document) -> list[str]:
    """Models and studies that whole-grid tests wait for, and that no job has a figure of."""
    held = {each.model for each in document.subjects} | {each.name for each in document.studies}
    waiting = set(tests_left(document, whole_grid=True))
    wanted = (test.of for test in document.declared_tests if test.name in waiting)
    return [name for name in dict.fromkeys(wanted) if name and name not in held]


def tests_left(document: Document, whole_grid: bool) -> list[str]:
    ran = {test.name for test in document.tests if test.outcome != "skipped"}
    declared = document.declared_tests
    return [test.name for test in declared if test.name not in ran and test.whole_grid == whole_grid]
