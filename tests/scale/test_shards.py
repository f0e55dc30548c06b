import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import robustcheck
from robustcheck.cli import main
from robustcheck.corruptions.registry import CORRUPTIONS
from robustcheck.results.merging import merge, missing_cells
from tests.scale.grids import BODY, MODELS, SUITE, assert_same
from tests.studies.test_studies import NO_GRID, write
from tests.toys import CLASSES, NOISE, Pure, images_run, refused, tint, tinted, write_folders

NAMES = ["gaussian_noise", "dimming", "salt_and_pepper"]


def shard(gate, name, *options):
    return gate.run(f"--robust-report={name}", *options)


def read(folder):
    return json.loads((folder / "results.json").read_text())


def sharded(gate, body=BODY, **marker):
    gate.write(body, **{"models": MODELS, "suite": SUITE, **marker})
    for name in NAMES:
        shard(gate, name, f"--robust-corruptions={name}")


def test_merged_shards_are_judged_as_the_serial_run_is_with_no_model_and_no_images(gate, capsys):
    body = BODY + "def test_too_much(robustness_summary): robustness_summary.check(min_worst_index=0.99)"
    sharded(gate, body)
    gate.run().assert_outcomes(passed=14, failed=2)
    serial = gate.results
    capsys.readouterr()
    assert main(["merge", *reversed(NAMES), "dimming", "--output", "merged"]) == 0
    assert "Judge the 4 whole-grid tests with:\n  pytest --robust-results=merged" in capsys.readouterr().out
    merged = read(gate.path / "merged")
    assert (merged["verdict"], merged["partial_reasons"]) == ("partial", ["4 of 16 gate tests did not run"])
    assert [c["correct"] for c in merged["cells"]] == [c["correct"] for c in serial["cells"]]
    assert [c["checks"] for c in merged["cells"]] == [c["checks"] for c in serial["cells"]]
    assert [g["mean_index"] for g in merged["grids"]] == [g["mean_index"] for g in serial["grids"]]
    shutil.rmtree(gate.path / "val")
    unbuilt = "[tint(lambda: 1 / 0, name=name) for name in ('traced', 'opaque')]"
    result = gate.write(body, models=unbuilt, suite=SUITE).run("--robust-results=merged")
    result.assert_outcomes(passed=14, failed=2)
    result.stdout.fnmatch_lines(["*The worst cell is *", "*Right before, wrong now*"])
    assert_same(gate.results, serial)
    assert images_run(gate.results) == 0


def test_missing_cells_and_models_are_named_and_fail(gate, capsys):
    sharded(gate)
    capsys.readouterr()
    assert main(["merge", *NAMES[:2], "--output", "merged"]) == 1
    said = " ".join(capsys.readouterr().out.split())
    assert "Missing cells of traced on val: salt_and_pepper-1, salt_and_pepper-2." in said
    assert [grid["mean_index"] for grid in read(gate.path / "merged")["grids"]] == [None, None]
    result = gate.run("--robust-results=merged")
    result.assert_outcomes(passed=8, failed=6)
    result.stdout.fnmatch_lines(["The results lack traced under salt_and_pepper(density=0.1)*"])
    shard(gate, "one", "--robust-models=traced")
    capsys.readouterr()
    assert main(["merge", "one", "--output", "merged"]) == 1
    assert "No job ran test_gate.py::test_cell[opaque-gaussian_noise-1]" in capsys.readouterr().out
    gate.run("--robust-results=merged").stdout.fnmatch_lines(["*opaque on val is not in the results*"])


def test_a_failed_or_interrupted_shard_keeps_the_merge_from_passing(gate):
    sharded(gate, "def test_cell(robustness): assert robustness.corruption != 'dimming'")
    assert main(["merge", *NAMES, "--output", "merged"]) == 1
    assert read(gate.path / "merged")["verdict"] == "failed"
    document = read(gate.path / NAMES[0])
    document["partial_reasons"].append("pytest was interrupted")
    (gate.path / NAMES[0] / "results.json").write_text(json.dumps(document))
    gate.write("def test_cell(robustness): pass", models=MODELS, suite=SUITE)
    shard(gate, "dimming", "--robust-corruptions=dimming")
    assert main(["merge", *NAMES, "--output", "merged"]) == 1
    assert read(gate.path / "merged")["partial_reasons"] == ["in gaussian_noise, pytest was interrupted"]


def other_weights():
    module = Pure()
    module.gain.data *= 1.00001
    return tint(module)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 1}, "seed: 0 and 1"),
        ({"limit": 45}, "limit: None and 45"),
        ({"precision": "bf16"}, "precision: fp32 and bf16"),
        ({"data": tinted(seed=1)}, "images for arrays"),
        ({"models": [other_weights()]}, "weights for tint"),
        ({"models": [tint(Pure(), std=0.5)]}, "preprocessing for tint"),
        ({"suite": {"gaussian_noise": [0.2]}}, "parameters for gaussian_noise-1"),
    ],
)
def test_another_protocol_is_refused_and_leaves_no_earlier_merge(project, capsys, change, cause):
    given = {"models": [tint(Pure())], "data": tinted(), "suite": NOISE}
    robustcheck.evaluate(**given, report="a")
    robustcheck.evaluate(**given | change, report="b")
    assert main(["merge", "a", "--output", "merged"]) == 0
    assert main(["merge", "a", "b", "--output", "merged"]) == 2
    assert f"a and b differ in their {cause}" in capsys.readouterr().err
    assert not (project / "merged/results.json").exists()


def test_results_of_another_commit_are_refused(project, capsys):
    def commit():
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        subprocess.run(["git", *who, "commit", "-q", "--allow-empty", "-m", "change"], check=True)

    subprocess.run(["git", "init", "-q"], check=True)
    for folder in ("a", "b"):
        commit()
        robustcheck.evaluate([tint()], tinted(), NOISE, report=folder)
    assert main(["merge", "a", "b", "--output", "merged"]) == 2
    assert "differ in their commit" in capsys.readouterr().err
    with refused("was measured on commit"):
        robustcheck.evaluate([tint()], tinted(), NOISE, results="a")
    assert robustcheck.evaluate([tint()], tinted(), NOISE, results="b").cells[0].accuracy == 1


def test_every_figure_of_a_stored_cell_is_the_measured_one(project):
    weak = tint(Pure(), name="weak", std=[1, 1, 0.8])
    given = {"models": [tint()], "data": tinted(), "suite": {"gaussian_noise": [0.2, 0.5]}, "reference": weak}
    live = robustcheck.evaluate(**given)
    point = live.summaries["tint"].breaking_point("gaussian_noise", min_index=0.8)
    live.write("out")
    live.save_baseline("base.json")
    stored = robustcheck.evaluate(**given, results="out", baseline="base.json")
    for cell, expected in zip(stored.cells, live.cells, strict=True):
        for name in (name for name, value in vars(type(cell)).items() if isinstance(value, property)):
            if name not in ("so_far", "confusion_matrix"):
                assert getattr(cell, name) == getattr(expected, name), name
        assert (cell.confusion_matrix == expected.confusion_matrix).all()
        cell.check_baseline(max_drop=0)
    summary = stored.summaries["tint"]
    assert summary.mce == live.summaries["tint"].mce
    assert summary.breaking_point("gaussian_noise", min_index=0.8) == point
    with refused("lack this breaking point"):
        summary.breaking_point("gaussian_noise", min_index=0.7)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "measured with seed 0, and this run has 1"),
        ({"limit": 30}, "Leave out limit="),
        ({"data": tinted(seed=1)}, "another recipe, checkpoint, details, images"),
        ({"models": [tint(std=0.5)]}, "another recipe, checkpoint, details, images"),
        ({"models": [tint(classes=None)]}, "another recipe, checkpoint, details, images"),
        ({"models": [tint(Pure, checkpoint="b.pt")]}, "another recipe, checkpoint, details, images"),
        ({"mask_absent_classes": True}, "not in the results"),
        ({"suite": {"gaussian_noise": [0.3]}}, "lack tint under gaussian_noise"),
        ({"reference": tint(name="other")}, "lack the reference other"),
        ({"report": "out"}, "would replace the results"),
        ({"results": "nowhere"}, "Cannot use .*nowhere as results"),
    ],
)
def test_results_of_something_else_are_not_judged(project, change, message):
    given = {"models": [tint()], "data": tinted(), "suite": NOISE}
    robustcheck.evaluate(**given, report="out")
    with refused(message):
        robustcheck.evaluate(**given | {"results": "out"} | change)
    assert len(read(project / "out")["cells"]) == 2


def test_estimates_are_not_judged_and_the_results_are_never_written_over(gate):
    write_folders(gate.path / "val", *tinted(900))
    gate.write().run("--robust-quick").assert_outcomes(passed=4)
    before = gate.results
    result = gate.run("--robust-results=out")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert gate.results == before
    shard(gate, "last", "--robust-results=out").stdout.fnmatch_lines(["*only an estimate*--robust-quick*"])


def test_the_command_judges_its_own_shards(project):
    write_folders(project / "val")
    (project / "mine.py").write_text("from tests.toys import Pure")
    run = "run --model mine:Pure --mean 0 --std 1 --classes red,green,blue --data val --suite sensor"
    for level in "123":
        assert main([*run.split(), "--severities", level, "--report", level]) == 0
    assert main(["merge", *"123", "--output", "all"]) == 0
    shutil.rmtree(project / "val")
    verdicts = [main([*run.split(), "--results", "all", "--min-mean-index", b]) for b in ("0.5", "0.99")]
    assert verdicts == [0, 1]


def test_a_study_is_judged_from_its_results(gate):
    write(gate.path)
    body = "def test_runs(robustness_study): assert robustness_study.at('dimming', pollution=0.5).runs == 2"
    gate.write(body, **NO_GRID).run().assert_outcomes(passed=1)
    serial = gate.results
    assert main(["merge", "out", "--output", "merged"]) == 0
    assert_same(read(gate.path / "merged"), serial)
    for folder in ("train", "val", ".robustcheck_cache"):
        shutil.rmtree(gate.path / folder)
    gate.run("--robust-results=merged").assert_outcomes(passed=1)
    assert_same(gate.results, serial)
    recipe = gate.path / "model_zoo/tiny.toml"
    recipe.write_text(recipe.read_text() + "flip = true\n")
    gate.run("--robust-results=merged").stdout.fnmatch_lines(["*with another recipe*"])


@pytest.fixture(scope="module")
def whole():
    return robustcheck.evaluate([tint()], tinted(), "sensor", cache=False).document


@settings(max_examples=15)
@given(shards=st.lists(st.sets(st.integers(0, 8), min_size=1), min_size=1, max_size=4))
def test_any_split_gives_the_union_and_a_mean_only_when_whole(whole, shards):
    merged = merge(
        {at: whole.model_copy(update={"cells": [whole.cells[c] for c in s]}) for at, s in enumerate(shards)}
    )
    held = set().union(*shards)
    assert sorted(map(whole.cells.index, merged.cells)) == sorted(held)
    assert merged.grids[0].mean_index == (whole.grids[0].mean_index if len(held) == 9 else None)
    assert sum(line.count(",") + 1 for line in missing_cells(merged)) == 9 - len(held)


def test_namesake_tests_on_other_data_keep_their_own_verdicts(project):
    for name, bound in (("a", 0.99), ("b", 0.1)):
        evaluation = robustcheck.evaluate([tint()], write_folders(project / name), {"gaussian_noise": [0.5]})
        with suppress(AssertionError):
            evaluation.cells[0].check(min_index=bound)
        evaluation.write(f"{name}-out")
    assert main(["merge", "a-out", "b-out", "--output", "merged"]) == 1
    assert [(c["data"], c["verdict"]) for c in read(project / "merged")["cells"]] == [
        ("a", "failed"),
        ("b", "passed"),
    ]


def test_test_functions_with_arrays_and_tables_of_their_own_merge(gate):
    body = """
    def test_one(robustness): pass
    @pytest.mark.robustcheck(data=tinted(seed=1), suite={"gaussian_noise": [0.2]})
    def test_two(robustness): pass
    """
    gate.write(body, data="tinted()")
    for name in ("one", "two"):
        shard(gate, name, "-k", f"test_{name}")
    assert main(["merge", "one", "two", "--output", "merged"]) == 0
    gate.run("--robust-results=merged").assert_outcomes(passed=5)


def weak_reference(gain=1.0, **details):
    module = Pure()
    module.gain.data *= gain
    return tint(module, **{"name": "weak", "std": [1, 1, 0.8], **details})


def predicting(gain):
    return robustcheck.Model(predict=lambda images: images[:, :, 5, 5] * gain, mean=0, std=1, classes=CLASSES)


@pytest.mark.parametrize(
    ("key", "values", "cause"),
    [
        ("reference", [weak_reference(1.0), weak_reference(1.00001)], "weights for weak"),
        ("reference", [predicting(1), predicting(2)], "loss for the reference <lambda>"),
        ("models", [[predicting(1)], [predicting(2)]], "loss for <lambda> on clean images"),
    ],
)
def test_shards_with_different_models_of_one_name_are_refused(project, capsys, key, values, cause):
    for severity, value in enumerate(values, 1):
        given = {"models": [tint()], "data": tinted(), "suite": NOISE, key: value}
        robustcheck.evaluate(**given, severities=[severity], report=str(severity))
    assert main(["merge", "1", "2", "--output", "merged"]) == 2
    assert f"1 and 2 differ in their {cause}" in capsys.readouterr().err


def test_shards_that_disagree_on_a_cell_are_refused(project, capsys):
    for folder, function in (("a", lambda image: image), ("b", lambda image: image.flip(1))):
        CORRUPTIONS.pop("edited", None)
        robustcheck.register_corruption(name="edited")(function)
        robustcheck.evaluate([tint()], tinted(), {"edited": [{}]}, report=folder)
    assert main(["merge", "a", "b", "--output", "merged"]) == 2
    assert "a and b differ in their loss for tint under edited-1" in capsys.readouterr().err


@pytest.mark.parametrize("key", ["models", "reference"])
def test_a_checkpoint_of_the_same_name_in_another_folder_is_another(project, key):
    def evaluate(checkpoint, **options):
        model = tint(Pure, name="saved", checkpoint=checkpoint)
        given = {"models": [model]} if key == "models" else {"models": [tint()], "reference": model}
        return robustcheck.evaluate(**given, data=tinted(), suite=NOISE, **options)

    (project / "v1").mkdir()
    torch.save(Pure().state_dict(), project / "v1/model.pt")
    live = evaluate("v1/model.pt", report="out")
    assert evaluate(project / "v1/model.pt", results="out").cells[1].accuracy == live.cells[1].accuracy
    with refused("with another (recipe, )?checkpoint"):
        evaluate("v2/model.pt", results="out")


def test_the_results_of_a_run_that_broke_are_not_judged(gate):
    (gate.path / "test_broken.py").write_text("import nothing_of_this_name")
    shard(gate.write(), "a", "--continue-on-collection-errors").assert_outcomes(passed=4, errors=1)
    (gate.path / "test_broken.py").unlink()
    assert main(["merge", "a", "--output", "merged"]) == 1
    result = gate.run("--robust-results=merged", "--robust-save-baseline=base.json")
    result.stderr.fnmatch_lines(["*is of a run that broke. In a: test_broken.py could not be collected*"])
    assert (gate.results["verdict"], (gate.path / "base.json").exists()) == ("failed", False)


def test_a_lost_model_is_named_where_every_test_is_of_a_whole_grid(gate, capsys):
    gate.write("def test_overall(robustness_summary): robustness_summary.check(min_index=0.1)", models=MODELS)
    shard(gate, "one", "--robust-models=traced")
    assert main(["merge", "one", "--output", "merged"]) == 1
    assert "No job has figures of opaque." in capsys.readouterr().out


def test_a_folder_of_shards_stands_for_each_of_them(project, capsys):
    for severity in (1, 2):
        robustcheck.evaluate([tint()], tinted(), NOISE, severities=[severity], report=f"shards/{severity}")
    (project / "shards/killed").mkdir()
    assert main(["merge", "shards", "--output", "shards/1"]) == 2
    assert f"Cannot use {Path('shards/killed/results.json')}" in capsys.readouterr().err
    assert len(read(project / "shards/1")["cells"]) == 1
    (project / "shards/killed").rmdir()
    assert main(["merge", "shards", "--output", "merged"]) == 0
    assert [cell["severity"] for cell in read(project / "merged")["cells"]] == [1, 2]
