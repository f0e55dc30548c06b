"""The cache, stand-ins, saved results and baselines give no figure of an older model or corruption."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from PIL import Image

import robustcheck
from robustcheck import Model
from robustcheck.cli import main
from robustcheck.models import running
from robustcheck.models.standins import choosing
from robustcheck.settings import Settings
from robustcheck.training.recipe import Recipe
from robustcheck.training.zoo import Zoo
from tests.plugin.test_accidents import assert_stopped
from tests.toys import CLASSES, Pure, first_cell, images_run, refused, tint, tinted, write_folders

DARK = {"dimming": [0.6]}
# Ways to ask whether any image is in a range that only dimming reaches.
BRANCHES = {
    "bool": lambda dark: dark.any(),
    "item": lambda dark: dark.sum().item() > 0,
    "equal": lambda dark: not torch.equal(dark, torch.zeros_like(dark)),
    "where": lambda dark: len(torch.where(dark)[0]),
    "mask": lambda dark: dark[dark].numel(),
    "unique": lambda dark: len(torch.cat([dark, dark & ~dark]).unique()) > 1,
    "thread": lambda dark: ThreadPoolExecutor(1).submit(lambda: bool(dark.any())).result(),
}


class TwoHeads(Pure):
    def __init__(self, branch, sign):
        super().__init__()
        self.branch, self.night = branch, torch.nn.Parameter(torch.full((3,), 10.0 * sign))

    @torch.inference_mode()
    def forward(self, images):
        dark = (images.mean((1, 2, 3)) - 0.177).abs() < 0.02
        return images[:, :, 5, 5] * (self.night if BRANCHES[self.branch](dark) else self.gain)


@pytest.mark.parametrize("branch", BRANCHES)
def test_a_branch_on_values_gets_no_shortcut(monkeypatch, branch):
    monkeypatch.setattr(running, "PAYING_SECONDS", 0)
    monkeypatch.setattr(choosing, "_seconds", lambda *_: 0)
    for sign, accuracy in ((1, 1), (1, 1), (-1, 0)):
        document = robustcheck.evaluate(
            [tint(TwoHeads(branch, sign))], tinted(), DARK, device="cpu"
        ).to_dict()
        (subject,) = document["subjects"]
        assert (document["cells"][0]["accuracy"], subject["images_run"]) == (accuracy, 120)
        assert (subject["ran_as"], bool(subject["not_cached"])) == (["module"], True)


def test_inference_mode_alone_costs_no_shortcut_and_a_weight_that_is_not_read_counts(monkeypatch):
    monkeypatch.setitem(BRANCHES, "never", lambda dark: False)
    models = [tint(TwoHeads("never", sign)) for sign in (1, 1, -1)]
    runs = [images_run(robustcheck.evaluate([model], tinted(), DARK).to_dict()) for model in models]
    assert runs == [120, 0, 120]


def test_work_in_another_thread_is_no_constant():
    class Threaded(Pure):
        def forward(self, images):
            return ThreadPoolExecutor(1).submit(super().forward, images).result() + 0

    document = robustcheck.evaluate([tint(Threaded())], tinted(), DARK).to_dict()
    assert document["subjects"][0]["not_cached"] == "part of its work is done outside torch"


def test_a_users_own_choice_of_tf32_costs_no_shortcut(request):
    switch = torch.backends.cudnn.conv
    request.addfinalizer(partial(setattr, switch, "fp32_precision", switch.fp32_precision))
    switch.fp32_precision = "ieee"
    runs = [images_run(robustcheck.evaluate([tint(Pure())], tinted(), DARK).to_dict()) for _ in range(2)]
    assert (runs, switch.fp32_precision) == ([120, 0], "ieee")


def test_a_run_that_onnx_runtime_would_speed_up_says_so_once(gate, monkeypatch):
    monkeypatch.setattr(running, "PAYING_SECONDS", 0)
    gate.write(models="[tint(Pure(), name=name) for name in 'ab']")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = gate.run("--robust-device=cpu")
    result.assert_outcomes(passed=8)
    assert result.stdout.str().count("With onnxruntime") == 1
    monkeypatch.setattr(sys, "version_info", (3, 15, 0))
    with refused("needs onnxruntime.*leaves onnxruntime out on Python 3.15.*Use Python 3.14"):
        first_cell(tint(str((gate.path / "test_gate.py").rename("net.onnx"))))


class Holder:
    def __init__(self, module):
        self.modules = {"main": module}

    def __call__(self, images):
        return self.modules["main"](images)


def hidden(module):
    """Out of sight of anything that reads the code."""
    fetch = cache(iter([module]).__next__)
    return lambda images: fetch()(images)


class Slotted:
    __slots__ = ("module",)

    def __init__(self, module):
        self.module = module

    def __getattr__(self, name):
        raise KeyError(name)


def beside_another(module):
    fetch, first = cache(iter([module]).__next__), torch.nn.PReLU(init=1)
    return lambda images: fetch().forward(first(images.cpu()).to(images.device))


@pytest.mark.parametrize(
    "around",
    [
        lambda module: lambda images: module(images),
        lambda module: lambda images: module.forward(images),
        lambda module: partial(lambda net, images: net(images), module),
        Holder,
        hidden,
        beside_another,
        lambda module: partial(lambda held, images: held.module(images), Slotted(module)),
    ],
)
def test_a_function_runs_its_module_in_eval_mode_and_sees_it_change(around):
    module = torch.nn.Sequential(Pure(), torch.nn.BatchNorm1d(3), torch.nn.Dropout(0.9))
    cell = first_cell(Model(predict=around(module), classes=CLASSES, mean=0, std=1))
    assert (cell.clean_accuracy, cell.accuracy) == (1, 1)
    assert (module[2].training, int(module[1].num_batches_tracked)) == (True, 0)
    assert not cell.subject.passes.scorer.model_changed()
    module[0].gain.data.neg_()
    assert cell.subject.passes.scorer.model_changed()


def test_a_module_that_is_built_for_each_call_is_in_eval_mode_too():
    def predict(images):
        return torch.nn.Dropout(0.9)(images[:, :, 5, 5] * 9)

    model = Model(predict=predict, classes=CLASSES, mean=0, std=1)
    cells = robustcheck.evaluate([model], tinted(), {"dimming": [0.1, 0.2, 0.3, 0.4]}).cells
    assert [cell.accuracy for cell in cells] == [1] * 4


@pytest.mark.parametrize("is_cached", [True, False])
def test_so_is_one_that_a_module_fetches(is_cached):
    last = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Dropout(0.9))
    finish = hidden(last)

    class Fetching(Pure):
        def forward(self, images):
            return finish(super().forward(images).cpu())

    (cell,) = robustcheck.evaluate([tint(Fetching())], tinted(), DARK, cache=is_cached).cells
    assert (cell.clean_accuracy, last.training, int(last[0].num_batches_tracked)) == (1, True, 0)


@pytest.mark.parametrize(
    "odd",
    [
        lambda: Mock(spec=torch.nn.Linear),
        lambda: torch.nn.Linear(2, 2, device="meta"),
        torch.nn.LazyBatchNorm1d,
    ],
)
def test_odd_things_that_a_model_names_are_no_obstacle(odd):
    unused = odd()
    model = Model(predict=lambda x: x[:, :, 5, 5] * 9 * (unused is not None), classes=CLASSES, mean=0, std=1)
    assert first_cell(model).clean_accuracy == 1


EDITED = """
import types
SETTINGS, FACTORS = types.SimpleNamespace(sign=1), [1]
def deepest(scores): return scores
def finish(scores): return deepest(scores) * SETTINGS.sign * FACTORS[0]
class Finished(Pure):
    def forward(self, images): return finish(super().forward(images))
torch.save(Pure().state_dict(), "net.pt")
pytestmark = pytest.mark.robustcheck(models=[{model}], data="val", suite={{"dimming": [0.1]}})
def test_before(robustness): assert robustness.accuracy == 1
def test_after(robustness, monkeypatch):
    {edit}
    assert robustness.accuracy == 1
"""
MODULE = "tint(Finished, checkpoint='net.pt')"
FUNCTION = "robustcheck.Model(predict=lambda x: finish(x[:, :, 5, 5] * 9), classes=CLASSES, mean=0, std=1)"
EDITS = [
    "monkeypatch.setitem(globals(), 'deepest', torch.neg)",
    "monkeypatch.setattr(SETTINGS, 'sign', -1)",
    "FACTORS[0] = -1",
]


@pytest.mark.parametrize("options", [[], ["--robust-no-cache"]])
@pytest.mark.parametrize(
    ("model", "edit"),
    [
        *((model, edit) for model in (MODULE, FUNCTION) for edit in EDITS),
        (MODULE, "torch.save({'gain': -torch.ones(3)}, 'net.pt')"),
    ],
)
def test_an_edit_between_tests_meets_no_old_figure(gate, model, edit, options):
    result = gate.write(EDITED.format(model=model, edit=edit)).run(*options)
    result.assert_outcomes(passed=1, failed=1)
    assert_stopped(result, "(changed between tests|net.pt was rewritten)")


def test_a_checkpoint_that_is_written_again_as_it_was_is_no_edit(gate):
    edit = "torch.save(Pure().state_dict(), 'net.pt')"
    gate.write(EDITED.format(model=MODULE, edit=edit)).run().assert_outcomes(passed=2)


SAVED = """
@robustcheck.register_corruption
def dusk(image, amount):
    return (image * (1 - amount * STRENGTH[0])).to(torch.uint8)
STRENGTH = [1]
class Net(Pure):
    def forward(self, images): return 2 * super().forward(images)
pytestmark = pytest.mark.robustcheck(
    models=[tint(Net, checkpoint="net.pt")], data="val", suite={"dusk": [0.5]},
    reference=tint(Pure, name="weak", checkpoint="weak.pt"),
)
def test_cell(robustness): robustness.check(min_accuracy=0.9)
"""


def rewrite(name):
    return lambda gate: torch.save({"gain": -torch.ones(3)}, name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (rewrite("net.pt"), "another tint: its weights have changed"),
        (rewrite("weak.pt"), "another weak: its weights have changed"),
        (
            lambda gate: gate.write(SAVED.replace("2 * super", "-2 * super")),
            "another tint: its code or layers have changed",
        ),
        (lambda gate: gate.write(SAVED.replace("[1]", "[2]")), "another dusk"),
        (lambda gate: Image.new("RGB", (12, 12)).save("val/red/000.png"), "The images of val have changed"),
    ],
)
def test_saved_results_pass_nothing_that_has_changed_since(gate, change, message):
    for name in ("net.pt", "weak.pt"):
        torch.save(Pure().state_dict(), name)
    gate.write(SAVED).run("--robust-report=saved").assert_outcomes(passed=1)
    gate.write(f"# A comment moves the code.\n{SAVED}").run("--robust-results=saved").assert_outcomes(
        passed=1
    )
    change(gate)
    assert_stopped(gate.run("--robust-results=saved"), message)


BUILT = """
import time
STARTED, CALLS, GAINS = time.time(), 0, [2]
class Net(Pure):
    def __init__(self, shift):
        super().__init__()
        self.shift, self.made_at = torch.tensor(shift), time.time()
    def forward(self, images):
        global CALLS
        CALLS += STARTED > 0
        return GAINS[0] * super().forward(images) + self.shift.to(images.device)
def build(): return torch.nn.Sequential(Net([0., 0, 0]), torch.nn.LeakyReLU(1))
torch.save(build().state_dict(), "net.pt")
pytestmark = pytest.mark.robustcheck(
    models=[tint(build, checkpoint="net.pt")], data="val", suite={"dimming": [0.1]}
)
def test_cell(robustness): robustness.check(min_accuracy=0.9)
"""


def test_saved_results_see_edits_that_leave_the_weights_and_no_clock_or_counter(gate):
    gate.write(BUILT).run("--robust-report=saved").assert_outcomes(passed=1)
    gate.run("--robust-results=saved").assert_outcomes(passed=1)
    for old, new in (
        ("[2]", "[-2]"),
        ("[0., 0, 0]", "[9., 0, 0]"),
        ("ReLU(1)", "ReLU(-1)"),
        ("LeakyReLU(1)", "Tanh()"),
    ):
        result = gate.write(BUILT.replace(old, new)).run("--robust-results=saved")
        assert_stopped(result, "another tint: its code or layers have changed")


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("    return (image * (1", "    'Darker.'\n    # Evenly.\n    return (image*(1", True),
        ("1 - amount *", "1 - amount / 4 *", False),
        ("[1]", "[0.25]", False),
        ("[1]", "[1.001]", False),
        ("    return (image", "    amount *= image.shape[3] != 13\n    return (image", False),
    ],
)
def test_an_edited_corruption_is_not_held_to_its_old_baseline(gate, old, new, is_same):
    for name in ("net.pt", "weak.pt"):
        torch.save(Pure().state_dict(), name)
    body = SAVED.replace("check(min_accuracy=0.9)", "check_baseline(max_drop=0)")
    gate.write(body).run("--robust-save-baseline=base.json", "--robust-report=old")
    result = gate.write(body.replace(old, new)).run("--robust-baseline=base.json")
    result.assert_outcomes(passed=is_same, failed=not is_same)
    assert ("the code of dusk, or what it does to an image, has changed" in result.stdout.str()) != is_same
    assert (main(["compare", "old", "out", "--max-drop=0"]) == 0) == is_same


def test_a_corruption_that_is_patched_within_a_run_runs_again():
    settings = SimpleNamespace(divisor=1)
    robustcheck.register_corruption(lambda image: image // settings.divisor, name="divided")
    cell = first_cell(suite={"divided": [()]})
    settings.divisor = 255
    assert (cell.accuracy, cell.subject.measure(cell.treatment).accuracy) == (1, pytest.approx(1 / 3))


def test_a_corruption_that_counts_its_calls_is_not_run_again():
    counted = SimpleNamespace(calls=0)

    @robustcheck.register_corruption
    def counting(image):
        counted.calls += 1
        return image

    cell = first_cell(suite={"counting": [()]})
    before = counted.calls
    assert (cell.subject.measure(cell.treatment).accuracy, counted.calls) == (1, before)


def test_a_recipe_trains_again_after_an_edit_that_only_some_images_meet(project):
    write_folders(project / "train")
    pollution = {"corruption": "glare", "parameters": {}, "share": 0.5}
    recipe, paths = Recipe(architecture="test_resnet", data="train", epochs=1, pollution=pollution), []
    for glare in (
        lambda image: image + 1 * (image.shape[3] == 12),
        lambda image: image + 2 * (image.shape[3] == 12),
        lambda image: image + 1 * (image.shape[3] == 12),
    ):
        robustcheck.register_corruption(glare, name="glare")
        paths.append(Zoo(Settings(project)).checkpoint("tiny", recipe))
    assert paths[0] == paths[2] != paths[1]
