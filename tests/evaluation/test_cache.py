import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import robustcheck
from robustcheck.data.imageset import ImageSet
from robustcheck.evaluation import cache
from robustcheck.gates.evaluator import Evaluator
from robustcheck.settings import Settings
from tests import toys
from tests.toys import CLASSES, NOISE, Pure, Tint, images_run, refused, tint, tinted, write_folders


def run(model=None, data="val", suite=NOISE, **options):
    return robustcheck.evaluate([model or tint(Pure())], data, suite, device="cpu", **options).to_dict()


def entries(project):
    return sorted(project.glob(".robustcheck_cache/outcomes/*.outcomes"))


@pytest.fixture
def first(project):
    write_folders(project / "val")
    document = run()
    assert images_run(document) == 180
    return document


def test_an_unchanged_run_neither_decodes_nor_runs_an_image(first, monkeypatch):
    monkeypatch.setattr(ImageSet, "image", None)
    again = run()
    assert (images_run(again), again["cells"]) == (0, first["cells"])
    assert again["subjects"][0]["clean"] == first["subjects"][0]["clean"]


def test_what_is_new_costs_only_itself(first, project):
    assert images_run(run(suite={"gaussian_noise": [0.5, 0.2]})) == 60
    assert images_run(run(seed=1, suite={"gaussian_noise": [0.5]})) == 60 + 60  # and the first batch
    assert images_run(run(tint(Pure(), name="renamed"))) == 0
    Image.fromarray(tinted(1, seed=5)[0][0]).save(project / "val/red/new.png")
    assert images_run(grown := run()) == 61 + 2
    assert grown["cells"] == run(cache=False)["cells"]


def test_a_changed_bound_costs_nothing(gate):
    gate.write(models="[tint(Pure())]").run().assert_outcomes(passed=4)
    assert images_run(gate.results) == 300
    gate.write("def test_cell(robustness): robustness.check(min_index=0.95)", models="[tint(Pure())]")
    gate.run().assert_outcomes(passed=3, failed=1)
    assert images_run(gate.results) == 0
    gate.run("--robust-no-cache")
    assert images_run(gate.results) == 300


def changed(module, **values):
    for name, value in values.items():
        setattr(module, name, value)
    return tint(module)


def relabel(project, patch):
    shutil.move(project / "val/red/000.png", project / "val/green/000.png")


def repaint(project, patch):
    path = project / "val/red/000.png"
    status = path.stat()
    Image.fromarray(tinted()[0][1] + 1).save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


CHANGES = {
    "weights": lambda *_: {"model": changed(Pure(), gain=torch.nn.Parameter(torch.tensor([10, 10, 10.1])))},
    "attribute": lambda *_: {"model": changed(Pure(), place=6)},
    "code": lambda _, patch: patch.setattr(Pure, "forward", lambda self, x: x[:, :, 5, 5] / self.gain),
    "global": lambda _, patch: patch.setattr(toys, "SHIFT", [0.0, 0.1, 0.0]),
    "mean": lambda *_: {"model": tint(Pure(), mean=(0, 0.01, 0))},
    "std": lambda *_: {"model": tint(Pure(), std=0.5)},
    "channels": lambda *_: {"model": tint(Pure(), channels="bgr")},
    "resize": lambda *_: {"model": tint(Pure(), resize=16, crop=12)},
    "enlarging": lambda *_: {"model": tint(Pure(), input_size=20)},
    "classes": lambda *_: {"model": tint(Pure(), classes=CLASSES[::-1])},
    "label": relabel,
    "image": repaint,
    "seed": lambda *_: {"seed": 1},
    "strength": lambda *_: {"suite": {"gaussian_noise": [0.01, 0.4]}},
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_change_meets_a_stale_outcome(first, project, monkeypatch, change):
    options = CHANGES[change](project, monkeypatch) or {}
    cached, fresh = run(**options), run(**options, cache=False)
    assert cached["cells"] == fresh["cells"]
    assert [cell["loss"] for cell in fresh["cells"]] != [cell["loss"] for cell in first["cells"]]


def test_masking_and_precision_have_outcomes_of_their_own(project):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(432, 4))
    model, losses = tint(module, classes=[*CLASSES, "absent"]), set()
    for options in ({}, {"mask_absent_classes": True}, {"precision": "bf16"}, {"precision": "fp16"}):
        cached = run(model, tinted(), **options)
        assert cached["cells"] == run(model, tinted(), **options, cache=False)["cells"]
        assert images_run(run(model, tinted(), **options)) == 0
        losses.add(cached["cells"][0]["loss"])
    assert len(losses) == 4


def test_another_release_or_library_version_computes_again(first, monkeypatch):
    monkeypatch.setattr(cache, "_software", lambda: "other")
    assert images_run(run()) == 180


class Branching(Pure):
    def forward(self, images):
        return super().forward(images) * (2 if images.mean() > 0.9 else 1)


class ThroughNumpy(Pure):
    def forward(self, images):
        return torch.from_numpy(super().forward(images).detach().numpy() * 2)


class Noisy(Pure):
    def forward(self, images):
        return super().forward(images) + 1e-9 * torch.rand(3)


class Counting(Pure):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(2))

    def forward(self, images):
        self.calls[0] += 1
        return super().forward(images)


def hooked():
    module = Pure()
    module.register_forward_hook(lambda *_: None)
    return module


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (Branching, "depend on a tensor's values"),
        (ThroughNumpy, "out of torch"),
        (Noisy, "random numbers"),
        (Counting, "keeps state"),
        (Tint, "keeps state"),
        (hooked, "hooks"),
    ],
)
def test_a_module_that_cannot_be_shown_to_be_the_same_runs_again(build, reason):
    for _ in range(2):
        document = run(tint(build()), tinted())
        assert images_run(document) == 180
        assert reason in document["subjects"][0]["not_cached"]


def test_a_function_and_a_corruption_of_the_users_run_again(first):
    function = robustcheck.Model(predict=lambda x: x[:, :, 5, 5], name="f", mean=0, std=1, classes=CLASSES)
    assert [images_run(run(function)) for _ in range(2)] == [180, 180]
    robustcheck.register_corruption(lambda images, by: images // by, name="halved")
    assert [images_run(run(suite={"halved": [2]})) for _ in range(2)] == [60, 60]


@pytest.mark.parametrize("how", ["global", "weights"])
def test_a_change_during_a_run_is_not_filed_under_the_old_model(project, monkeypatch, how):
    write_folders(project / "val")
    module = Pure()
    subject = Evaluator(Settings(project, device="cpu")).subject(tint(module), "val")
    assert subject.clean.accuracy == 1
    noise = robustcheck.corruptions.treatment.Treatment.of("gaussian_noise", 0.01)
    with monkeypatch.context() as patch:
        if how == "global":
            patch.setattr(toys, "SHIFT", [100.0, 0.0, 0.0])
        else:
            module.gain.data[0] = 1000
        assert subject.measure(noise).accuracy == pytest.approx(1 / 3)
    assert run()["cells"][0]["accuracy"] == 1


def test_an_image_that_changes_during_a_run_is_refused(first, project):
    subject = Evaluator(Settings(project, device="cpu")).subject(tint(Pure()), "val")
    assert subject.clean.accuracy == 1
    repaint(project, None)
    with refused("000.png .it changed during the run"):
        subject.measure(robustcheck.corruptions.treatment.Treatment.of("dimming", 0.1))


def test_an_onnx_file_is_known_by_all_its_weights(project):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")

    def export(seed):
        weights = np.random.default_rng(seed).normal(size=(432, 3)).astype(np.float32)
        helper, floats = onnx.helper, onnx.TensorProto.FLOAT
        graph = helper.make_graph(
            [helper.make_node("Flatten", ["x"], ["flat"]), helper.make_node("MatMul", ["flat", "w"], ["y"])],
            "net",
            [helper.make_tensor_value_info("x", floats, ["n", 3, 12, 12])],
            [helper.make_tensor_value_info("y", floats, ["n", 3])],
            [onnx.numpy_helper.from_array(weights, "w")],
        )
        model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
        (project / "elsewhere.bin").unlink(missing_ok=True)
        onnx.save(model, str(project / "net.onnx"), save_as_external_data=True, location="elsewhere.bin")
        return images_run(run(tint("net.onnx"), tinted()))

    assert [export(0), export(0), export(1)] == [180, 0, 180]
    with refused("precision that it was exported with"):
        run(tint("net.onnx"), tinted(), precision="bf16")


@pytest.mark.parametrize(
    "damage",
    [
        lambda raw, other: raw[:-5],
        lambda raw, other: b"",
        lambda raw, other: raw[:-1] + bytes([raw[-1] ^ 1]),
        lambda raw, other: raw.replace(b"outcomes 1", b"outcomes 2"),
        lambda raw, other: other,
    ],
)
def test_damaged_entries_are_computed_again_and_mended(first, project, damage):
    stored = [path.read_bytes() for path in entries(project)]
    for at, path in enumerate(entries(project)):
        path.write_bytes(damage(stored[at], stored[at - 1]))
    again = run()
    assert (images_run(again), again["cells"]) == (180, first["cells"])
    assert images_run(run()) == 0


def test_a_full_disk_costs_only_time(project, monkeypatch, capsys):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected = run(data=tinted(), cache=False)["cells"]
    monkeypatch.setattr(os, "fsync", full)
    assert run(data=tinted())["cells"] == expected
    assert capsys.readouterr().err.count("Going on without saving outcomes") == 1
    assert not [path for path in project.rglob("*") if path.is_file()]


def test_it_serves_a_copy_of_the_project_elsewhere(first, project, tmp_path_factory, monkeypatch):
    elsewhere = shutil.copytree(project, tmp_path_factory.mktemp("ci") / "clone", copy_function=shutil.copy)
    shutil.rmtree(project / "val")
    monkeypatch.chdir(elsewhere)
    again = run()
    assert (images_run(again), again["cells"]) == (0, first["cells"])


def test_runs_at_once_agree(project):
    write_folders(project / "val")
    with ThreadPoolExecutor(4) as pool:
        documents = list(pool.map(lambda limit: run(limit=limit), (None, 30, None, 45)))
    assert documents[0]["cells"] == documents[2]["cells"] == run()["cells"] == run(cache=False)["cells"]


def test_the_entries_used_longest_ago_go_first(project):
    store = cache.Cache(Settings(project, cache_limit=1))
    store.write("kept", b"in use")
    (foreign := project / ".robustcheck_cache/outcomes/notes.txt").write_text("mine")
    for number in range(30):
        store.write(str(number), bytes(100_000))
        for path in [*entries(project), foreign]:
            os.utime(path, (path.stat().st_mtime - 10,) * 2)
        assert store.read("kept") == b"in use"
        assert sum(path.stat().st_size for path in entries(project)) <= 2**20
    assert (store.read("0"), store.read("29"), foreign.read_text()) == (None, bytes(100_000), "mine")


KILLED = """
import os, robustcheck
from robustcheck.evaluation import passes
from robustcheck.models import running
from tests.toys import *
passes.SAVING_SECONDS, running._LARGEST_BATCH = 0, 10
enter, batches = passes.Passes._enter, []
def dying(*arguments):
    batches.append(1)
    os._exit(9) if len(batches) == 10 else enter(*arguments)
passes.Passes._enter = dying
first_cell(tint(Pure()), "val")
"""


def test_a_killed_run_resumes_within_its_pass(project, pytestconfig):
    write_folders(project / "val")
    environment = {**os.environ, "PYTHONPATH": str(pytestconfig.rootpath)}
    assert subprocess.run([sys.executable, "-c", KILLED], env=environment).returncode == 9
    resumed = run()
    assert (images_run(resumed), resumed["cells"]) == (90, run(cache=False)["cells"])


@pytest.mark.parametrize("how", ["global", "list", "method", "weights"])
def test_a_change_during_a_run_meets_no_outcome_of_the_old_model(first, project, monkeypatch, how):
    module = Pure()
    module.order = [0, 1, 2]
    subject = Evaluator(Settings(project, device="cpu")).subject(tint(module), "val")
    assert (subject.clean.accuracy, subject.passes.scorer.images_run) == (1, 0)
    if how == "global":
        monkeypatch.setattr(toys, "SHIFT", [100.0, 0.0, 0.0])
    elif how == "list":
        module.order.reverse()
    elif how == "method":
        monkeypatch.setattr(Pure, "forward", lambda self, images: images[:, :, 0, 0])
    else:
        module.gain.data[0] = 1000
    subject.measure(robustcheck.corruptions.treatment.Treatment.of("gaussian_noise", 0.01))
    assert subject.passes.scorer.images_run == 60


class Squeezing(Pure):
    def forward(self, images):
        return super().forward(images).squeeze().log_softmax(1)


def test_one_new_image_is_no_batch_of_one(project):
    write_folders(project / "val")
    run(tint(Squeezing()))
    Image.fromarray(tinted(1, seed=5)[0][0]).save(project / "val/red/new.png")
    assert run(tint(Squeezing()))["cells"][0]["images"] == 61


LIMITS = SimpleNamespace(chunk=10_000)


class Chunking(Pure):
    def forward(self, images):
        first, *rest = map(super().forward, images.split(LIMITS.chunk))
        return int(os.environ.get("SCALE", 1)) * torch.cat([first, *(scores.flip(1) for scores in rest)])


def test_a_way_that_only_large_batches_take_meets_no_stale_outcome(monkeypatch):
    assert [images_run(run(tint(Chunking()), tinted())) for _ in range(2)] == [180, 0]
    monkeypatch.setattr(LIMITS, "chunk", 16)
    document = run(tint(Chunking()), tinted())
    assert document["cells"] == run(tint(Chunking()), tinted(), cache=False)["cells"]
    assert document["subjects"][0]["not_cached"] == "its scores depend on the size of the batch"


def test_cached_outcomes_are_not_mixed_with_those_of_a_module_that_left_its_trace(project, monkeypatch):
    run(tint(Chunking()), tinted())
    subject = Evaluator(Settings(project, device="cpu")).subject(tint(Chunking()), tinted())
    assert (subject.clean.accuracy, subject.passes.scorer.images_run) == (1, 0)
    monkeypatch.setenv("SCALE", "-1")
    with refused("no longer does what it did when it was traced"):
        subject.measure(robustcheck.corruptions.treatment.Treatment.of("dimming", 0.1))


def test_a_module_that_left_its_trace_fails_one_run_and_then_runs_in_full(monkeypatch):
    run(tint(Pure()), tinted())
    monkeypatch.setattr("robustcheck.models.running.agree", lambda *scores: False)
    grid = [tint(Pure())], tinted(), {"dimming": [0.1]}
    with refused("no longer does what it did when it was traced.*run again"):
        robustcheck.evaluate(*grid, device="cpu")
    subject = robustcheck.evaluate(*grid, device="cpu").to_dict()["subjects"][0]
    assert (subject["images_run"], subject["not_cached"]) == (
        120,
        "it did not repeat its trace in an earlier run",
    )
