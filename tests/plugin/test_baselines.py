import json
import re
import shlex
import shutil

import pytest

from tests.plugin.test_accidents import assert_stopped
from tests.toys import tinted, write_folders

BODY = """
def test_cell(robustness): robustness.check_baseline(max_drop=0.05)
def test_all(robustness_summary): robustness_summary.check_baseline(max_drop=0.05)
"""
SAVE, USE = "--robust-save-baseline=base.json", "--robust-baseline=base.json"
# Answers red for dark images: as good on clean ones, and lost under dimming 0.2.
DIM_SHY = "[tint(Then(lambda s: s + s.new_tensor([9.0, 0, 0]) * (s.sum(1, keepdim=True) < 11.52)))]"
STEADY = "{'gaussian_noise': [0.01], 'dimming': [0.05, 0.2]}"


@pytest.fixture
def saved(gate):
    gate.write(BODY, suite=STEADY).run(SAVE).assert_outcomes(passed=4)
    return gate


def stored(gate):
    cells = json.loads((gate.path / "base.json").read_text())["cells"]
    return {(cell.get("corruption"), cell.get("severity")): cell["accuracy"] for cell in cells}


def test_the_same_model_passes_and_saves_the_same_bytes(saved):
    before = (saved.path / "base.json").read_bytes()
    saved.run(USE).assert_outcomes(passed=4)
    assert {cell["baseline"]["drop"] for cell in saved.results["cells"]} == {0}
    saved.run(SAVE).stdout.fnmatch_lines(
        ["Saved 3 cells and the clean images to base.json. No accuracy dropped."]
    )
    assert (saved.path / "base.json").read_bytes() == before


def test_a_drop_fails_its_cell_and_the_mean_and_explains_itself(saved):
    result = saved.write(BODY, suite=STEADY, models=DIM_SHY).run(USE, "--robust-data=val=val")
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(
        [
            "*tint dimming-2: accuracy drop 0.667 > max_drop 0.05",
            "*100.0% in the baseline and 33.3% now: a drop of 66.7 points (95% interval 5*), on 60 images*",
            "*40 went from right to wrong and 0 the other way. Sampling noise is unlikely to explain that*",
            "*green: 20 -> 0 of 20 right, taken for red (20)",
            "*Right before, wrong now: blue/002.png, blue/005.png, * and 35 more",
            "*tint over 3 cells: mean accuracy drop 0.222 > max_drop 0.05",
            "*The largest drop is in dimming-2.",
        ]
    )
    command = next(line for line in result.outlines if line.startswith("pytest "))
    again = saved.pytester.runpytest(*shlex.split(command)[1:])
    again.assert_outcomes(failed=1)
    again.stdout.fnmatch_lines(["*accuracy drop 0.667*"])


def test_a_small_drop_could_be_noise(saved):
    body = "def test_cell(robustness): robustness.check_baseline(max_drop=0)"
    model = "[tint(Then(lambda s: torch.cat([-s[:2], s[2:]])))]"
    saved.write(body, suite=STEADY, models=model).run(USE).stdout.fnmatch_lines(
        ["*noise could explain that (p = 0.5)."]
    )


def test_clean_images_are_always_covered(saved):
    bright_shy = "[tint(Then(lambda s: s + s.new_tensor([0, -9.0, 0]) * (s.sum(1, keepdim=True) > 12)))]"
    result = saved.write(BODY, suite="{'dimming': [0.05, 0.2]}", severities="[2]", models=bright_shy).run(USE)
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines(["*tint dimming-2: clean accuracy drop 0.333 > max_drop 0.05"])
    saved.run(USE, "-k", "not test_cell").assert_outcomes(failed=1, deselected=1)


def test_a_save_passes_and_lists_the_drops_that_it_accepts(saved):
    result = saved.write(BODY, suite=STEADY, models=DIM_SHY).run(SAVE)
    result.assert_outcomes(passed=4)
    assert [line for line in result.outlines if "->" in line] == [
        "  tint on val, dimming-2 of custom: 100.0% -> 33.3% on 60 images"
    ]
    saved.run(USE).assert_outcomes(passed=4)


def test_a_partial_save_keeps_the_other_cells(saved):
    before = stored(saved)
    write_folders(saved.path / "val/", *tinted(63))
    saved.write(BODY, suite=STEADY, models=DIM_SHY).run(SAVE, "-k", "gaussian").assert_outcomes(passed=1)
    assert stored(saved) == before
    saved.run(USE).assert_outcomes(passed=2, failed=2)


def test_grown_shrunk_renamed_and_limited_data_compare_on_what_is_in_both(saved):
    write_folders(saved.path / "val", *tinted(90))
    (saved.path / "val/red/000.png").unlink()
    (saved.path / "val/red/003.png").rename(saved.path / "val/red/renamed.png")
    shutil.move(saved.path / "val/red/006.png", saved.path / "val/blue")  # relabelled, so another image
    result = saved.run(USE)
    result.assert_outcomes(passed=4)
    result.stdout.fnmatch_lines(["Against the baseline, on 58 images in both*"])
    saved.run(USE, "--robust-limit=70").assert_outcomes(passed=4)
    assert_stopped(
        saved.run(USE, "--robust-limit=25"), r"shares only \d+ images with the baseline, and 30 are needed"
    )


@pytest.mark.parametrize(
    ("marker", "options", "message"),
    [
        ({}, [], "check_baseline has no baseline"),
        ({}, ["--robust-baseline=gone.json"], "gone.json does not exist"),
        ({}, [USE, "--robust-seed=1"], "seed was 0 and is 1"),
        ({"suite": "{'dimming': [0.3]}"}, [USE], "parameters was {'amount': 0.05} and is {'amount': 0.3}"),
        ({"suite": "{'rotation': [5]}"}, [USE], "rotation-1 of custom is not in the baseline"),
        (
            {"models": "[tint(name='new')]"},
            [USE],
            r"not in the baseline, which has cells of tint on val \(custom\)",
        ),
        ({"models": "[tint(input_size=10)]"}, [USE], r"working size was \[12, 12\] and is \[10, 10\]"),
        ({"mask_absent_classes": "True"}, [USE], "absent classes masked was False and is True"),
        ({"models": "[tint(Then(lambda s: s * 0))]"}, [SAVE], "no cell has figures above chance"),
        ({}, [SAVE, "--robust-limit=40"], "saving would drop images"),
        ({}, ["--robust-save-baseline=test_gate.py"], "Cannot use .*test_gate.py as a baseline"),
    ],
)
def test_what_cannot_be_compared_or_saved_is_refused(saved, marker, options, message):
    before = (saved.path / "base.json").read_bytes()
    assert_stopped(saved.write(BODY, **{"suite": STEADY, **marker}).run(*options), message)
    assert (saved.path / "base.json").read_bytes() == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"corruption_version":1', '"corruption_version":0', "corruption version was 0 and is 1"),
        ("fp32", "bf16", "precision was bf16 and is fp32"),
        ('"format": 2', '"format": 3', "has format 3, newer than 2"),
        ('"accuracy":1.0', '"accuracy":0.5', "accuracy does not match its images"),
        ('"cells"', "<<<<<<< HEAD", "Cannot use .* as a baseline"),
    ],
)
def test_a_changed_file_is_refused(saved, old, new, message):
    path = saved.path / "base.json"
    path.write_text(re.sub(old, new, path.read_text()))
    assert_stopped(saved.run(USE), message)


def test_max_drop_is_a_fraction(saved):
    body = "def test_cell(robustness): robustness.check_baseline(max_drop=2)"
    assert_stopped(saved.write(body, suite=STEADY).run(USE), "0.02 is two points, got 2")


def test_a_breaking_point_runs_no_cell_and_reaches_the_report(gate):
    gate.write(
        """
        def test_limit(robustness_summary):
            robustness_summary.breaking_point("dimming", min_index=0.9).check(holds_to=0.5)
        """,
        models=DIM_SHY,
    )
    gate.run().stdout.fnmatch_lines(
        ["FAILED *tint under dimming: index 0.9 holds up to amount 0.1* short of 0.5"]
    )
    assert (gate.results["cells"], gate.results["partial"]) == ([], False)
    assert "holds up to amount" in gate.report


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("data=tinted(seed=1)", "two different results are both tint on arrays"),
        ("models=[tint(input_size=10, resize=11)]", "Two different models are named"),
    ],
)
def test_two_results_never_share_an_entry(gate, other, message):
    body = (
        f"def test_one(robustness): pass\n@pytest.mark.robustcheck({other})\ndef test_two(robustness): pass"
    )
    gate.write(body, data="tinted()", models="[tint(input_size=10, resize=12)]")
    assert_stopped(gate.run(SAVE), message)


def test_a_save_under_another_protocol_says_so(saved):
    result = saved.write(BODY, suite="{'gaussian_noise': [0.5]}").run(SAVE)
    result.stdout.fnmatch_lines(
        ["*gaussian_noise-1 of custom: 100.0% -> *, not comparable: parameters was *"]
    )
