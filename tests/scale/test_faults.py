"""No fault may give a wrong figure, a green gate or a damaged file, and the next run recovers."""

import errno
import hashlib
import http.server
import io
import json
import multiprocessing.forkserver  # pytester would forget a later import, and with it the server
import multiprocessing.popen_forkserver
import os
import pickle
import signal
import sys
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision

import robustcheck
from robustcheck.cli import main
from tests.scale.grids import BODY, SUITE, assert_same
from tests.toys import NOISE, Pure, first_cell, images_run, refused, tint, tinted
from tests.training.test_zoo import set_up, stored

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
GATE = ["--robust-report=out", "--robust-save-baseline=base.json", "-p", "no:cacheprovider", "-q"]
# Where a signal strikes: before that call of that function.
MOMENTS = {
    "collection": ("robustcheck.evaluation.grid.find_suite", 1),
    "evaluation": ("robustcheck.tasks.classification.rows_of", 4),
    "training": ("robustcheck.training.trainer.augment", 15),
    "checkpoint": ("robustcheck.training.zoo.write_atomically", 1),
    "report": ("robustcheck.reporting.folder.html_report", 1),
    "file": ("os.fsync", "results.json"),
    "baseline": ("os.fsync", "base.json"),
}


def _child(folder, arguments, strike, file_size):
    os.chdir(folder)
    patch = pytest.MonkeyPatch()
    patch.setattr("robustcheck.reporting.folder.plots", lambda document: [])
    patch.setattr("robustcheck.training.trainer.SAVING_SECONDS", 0 if strike else 30)
    if file_size:
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
    if strike:
        (target, when), number = MOMENTS[strike[0]], strike[1]
        module, _, name = target.rpartition(".")
        function, calls = getattr(sys.modules[module], name), []

        def struck(*given, **options):
            calls.append(None)
            if len(calls) == when or (isinstance(when, str) and any(Path().rglob(f".{when}.*.tmp"))):
                os.kill(os.getpid(), number)
            return function(*given, **options)

        patch.setattr(target, struck)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.exit(pytest.main([*arguments, "-p", "no:randomly", "-p", "no:benchmark", "-p", "no:pytest_cov"]))


def start(gate, *options, strike=None, file_size=None):
    """A real process. They all fork from one that has imported torch, which saves seconds each."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["robustcheck.api", "timm", "torch._dynamo", "hypothesis", __name__])
    process = context.Process(target=_child, args=(gate.path, [*GATE, *options], strike, file_size))
    process.start()
    return process


def finish(process):
    process.join(300)
    return process.exitcode


def files(gate):
    paths = [gate.path / "base.json", *sorted((gate.path / "out").iterdir())]
    return [path.relative_to(gate.path) for path in paths], paths[0].read_bytes()


_FIRST_RUN = {}


@pytest.fixture
def green(gate):
    """A project with a report and a baseline, and nothing in the cache. Gives the results and the files."""
    set_up(gate.path)
    gate.write(BODY.replace("0.5", "0.1"), models="[tint(Pure()), 'zoo:tiny']", suite=SUITE)
    if not _FIRST_RUN:
        assert finish(start(gate, "--robust-no-cache")) == 0
        _FIRST_RUN.update({name: (gate.path / name).read_bytes() for name in files(gate)[0]})
    (gate.path / "out").mkdir(exist_ok=True)
    for name, content in _FIRST_RUN.items():
        (gate.path / name).write_bytes(content)
    return gate.results, files(gate)


def assert_recovers(gate, green, *options):
    assert finish(start(gate, *options)) == 0
    assert_same(gate.results, green[0])
    assert files(gate) == green[1]
    assert not [*gate.path.rglob("*.unfinished"), *gate.path.rglob("*.tmp")]


@posix
@pytest.mark.parametrize("number", ["SIGKILL", "SIGINT"])
@pytest.mark.parametrize("moment", MOMENTS)
def test_a_kill_or_ctrl_c(gate, green, moment, number):
    assert finish(start(gate, strike=(moment, getattr(signal, number)))) not in (0, None)
    assert (gate.path / "base.json").read_bytes() == green[1][1]
    if moment == "report":  # Every test had passed, and the files that are there are whole.
        assert_same(gate.results, green[0])
        assert "14 passed" in gate.report
    elif number == "SIGINT" and moment not in ("file", "baseline"):
        assert "pytest was interrupted" in gate.results["partial_reasons"]
        assert gate.results["verdict"] == "partial"
    else:
        assert not [*(gate.path / "out").glob("re*")]
    assert_recovers(gate, green)
    assert images_run(gate.results) < images_run(green[0]) or moment == "collection"


@posix
def test_a_full_disk(gate, green):
    """No file may grow past a size, so writes really fail midway."""
    for size in (1000, 30_000):  # for the decoded images, and then for the checkpoint
        assert finish(start(gate, file_size=size)) == 1
        assert (gate.path / "base.json").read_bytes() == green[1][1]
        assert not (gate.path / "out/results.json").exists() or gate.results["verdict"] == "failed"
        assert not stored(gate.path)
    assert_recovers(gate, green)


@pytest.mark.parametrize(
    ("name", "message"),
    [("base.json", "Cannot write the baseline"), ("results.json", "Cannot write the report")],
)
def test_a_disk_that_fills_at_the_last_file(gate, monkeypatch, name, message):
    gate.write().run(*GATE)
    before, fsync = (gate.path / "base.json").read_bytes(), os.fsync

    def failing(file):
        if any(gate.path.rglob(f".{name}.*.tmp")):
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(file)

    monkeypatch.setattr(os, "fsync", failing)
    result = gate.run(*GATE, "--robust-seed=1")
    assert result.ret == 1
    result.stdout.fnmatch_lines([f"{message}*No space left on device*"])
    # The baseline is saved first, since the report says whether it was.
    assert ((gate.path / "base.json").read_bytes() == before) == (name == "base.json")
    assert not [*gate.path.rglob("*.tmp")]


@posix
def test_two_runs_at_once(gate, green):
    assert [finish(each) for each in [start(gate), start(gate)]] == [0, 0]
    assert_same(gate.results, green[0])
    assert (files(gate), len(stored(gate.path))) == (green[1], 1)
    assert_recovers(gate, green)
    assert images_run(gate.results) == 0


@posix
def test_truncated_cache_files_and_checkpoints_are_made_again(gate, green):
    assert_recovers(gate, green)
    for path in (path for path in gate.path.glob(".robustcheck_cache/*/*") if path.name != ".gitignore"):
        os.truncate(path, path.stat().st_size * 2 // 3)
    assert_recovers(gate, green)
    assert images_run(gate.results) == images_run(green[0])


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_truncated_baseline_or_checkpoint_of_the_users_is_an_error(project, share):
    robustcheck.evaluate([tint()], tinted(), NOISE).save_baseline("base.json")
    torch.save(Pure().state_dict(), "model.pt")
    for path in (project / "base.json", project / "model.pt"):
        os.truncate(path, int(path.stat().st_size * share))
    cut = (project / "base.json").read_bytes()
    with refused("Cannot use .*base.json as a baseline"):
        first_cell(baseline="base.json").check_baseline(max_drop=0.5)
    with refused("Cannot use .*base.json as a baseline"):
        robustcheck.evaluate([tint()], tinted(), NOISE).save_baseline("base.json")
    assert (project / "base.json").read_bytes() == cut
    with refused("model.pt"):
        first_cell(tint(Pure, checkpoint="model.pt"))


def forbid_writing(monkeypatch, folder):
    """Permissions would not stop root, as whom many CI jobs run."""

    def guard(module, name, writes):
        function = getattr(module, name)

        def guarded(path, *given, **options):
            if not isinstance(path, int) and Path(path).absolute().is_relative_to(folder) and writes(*given):
                raise OSError(errno.EROFS, "Read-only file system")
            return function(path, *given, **options)

        monkeypatch.setattr(module, name, guarded)

    guard(Path, "open", lambda mode="r", *rest: "w" in mode)
    guard(os, "open", lambda flags, *rest: flags & (os.O_WRONLY | os.O_RDWR))
    for name in ("mkdir", "utime", "unlink"):
        guard(os, name, lambda *rest: True)


def test_a_read_only_cache_is_read_and_only_a_new_training_fails(project, monkeypatch, capsys):
    set_up(project)
    suite = {"gaussian_noise": [0.1, 0.2, 0.3]}
    expected = robustcheck.evaluate(["zoo:tiny"], "val", suite, cache=False).to_dict()
    robustcheck.evaluate(["zoo:tiny"], "val", suite, severities=[1])
    forbid_writing(monkeypatch, project / ".robustcheck_cache")
    document = robustcheck.evaluate(["zoo:tiny"], "val", suite).to_dict()
    assert_same(document, expected)
    assert images_run(document) == 2 * 60
    assert capsys.readouterr().err.count("Going on without saving outcomes") == 1
    recipe = project / "model_zoo/tiny.toml"
    recipe.write_text(recipe.read_text() + "seed = 1\n")
    with refused("Cannot write to the cache .* Read-only file system. Name another folder"):
        robustcheck.evaluate(["zoo:tiny"], "val", suite)


def test_a_model_that_raises_on_one_batch(gate, monkeypatch):
    monkeypatch.setattr("robustcheck.models.running._LARGEST_BATCH", 10)
    gate.write(BODY, models="[tint(Pure())]", suite=SUITE).run("--robust-no-cache")
    expected, calls = gate.results, []
    forward = robustcheck.models.running.Runner._forward

    def failing(runner, inputs):
        calls.append(None)
        if len(calls) == 9:
            raise OSError("a bad batch")
        return forward(runner, inputs)

    monkeypatch.setattr("robustcheck.models.running.Runner._forward", failing)
    result = gate.run()
    result.assert_outcomes(passed=6, failed=1)
    result.stdout.fnmatch_lines(["*OSError: a bad batch"])
    assert gate.results["verdict"] == "failed"
    assert [c["correct"] for c in gate.results["cells"]] == [c["correct"] for c in expected["cells"]]
    gate.run().assert_outcomes(passed=7)
    assert_same(gate.results, expected)


@pytest.fixture
def server(monkeypatch):
    """On loopback. It breaks off each download midway, until it is mended."""

    class Handler(http.server.BaseHTTPRequestHandler):
        content, is_mended = b"", False

        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(self.content)))
            self.end_headers()
            self.wfile.write(self.content[: None if self.is_mended else len(self.content) // 2])

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        Handler.url = f"http://127.0.0.1:{listener.server_port}"
        yield Handler
        listener.shutdown()


def test_an_interrupted_download_of_data(project, server, monkeypatch):
    images, labels = tinted(size=(32, 32))
    batch = pickle.dumps({"data": images.transpose(0, 3, 1, 2).reshape(60, -1), "labels": labels.tolist()})
    members = {"batch": batch, "meta": pickle.dumps({"names": ["red", "green", "blue"]})}
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(f"cifar-10-batches-py/{name}")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    server.content = file.getvalue()
    sums = {name: hashlib.md5(each).hexdigest() for name, each in {**members, "all": server.content}.items()}
    facts = {
        "url": f"{server.url}/cifar.tar.gz",
        "tgz_md5": sums["all"],
        "train_list": [],
        "test_list": [["batch", sums["batch"]]],
        "meta": {"filename": "meta", "key": "names", "md5": sums["meta"]},
    }
    for name, value in facts.items():
        monkeypatch.setattr(torchvision.datasets.CIFAR10, name, value)
    with refused("Cannot download cifar10"):
        first_cell(data="cifar10")
    server.is_mended = True
    assert first_cell(data="cifar10").clean_accuracy == 1
    forbid_writing(monkeypatch, project / ".robustcheck_cache")
    assert first_cell(data="cifar10").images == 60


def test_an_interrupted_download_of_weights(project, server, monkeypatch):
    state = torchvision.models.squeezenet1_1().state_dict()
    torch.save(state, file := io.BytesIO())
    server.content = file.getvalue()
    name = f"squeezenet1_1-{hashlib.sha256(server.content).hexdigest()[:8]}.pth"
    monkeypatch.setattr(torchvision.models.SqueezeNet1_1_Weights.DEFAULT.value, "url", f"{server.url}/{name}")
    monkeypatch.setenv("TORCH_HOME", str(project))
    model = robustcheck.Model("torchvision:squeezenet1_1", input_size=32)
    with refused("Cannot download the weights of torchvision:squeezenet1_1"):
        first_cell(model)
    server.is_mended = True
    loaded = first_cell(model).subject.model.module.state_dict()
    assert all(np.array_equal(loaded[key], state[key]) for key in state)


def test_the_command_leaves_no_earlier_verdict_when_it_cannot_start(project):
    robustcheck.evaluate([tint()], tinted(), NOISE, report="out")
    assert main(["run", "--model", "timm:nothing", "--data", "digits", "--report", "out"]) == 2
    assert json.loads((project / "out/results.json").read_text())["verdict"] == "failed"


@posix
def test_saving_a_linked_baseline_saves_the_file_that_it_leads_to(project):
    (project / "shared").mkdir()
    (project / "base.json").symlink_to("shared/base.json")
    for suite in ({"dimming": [0.1]}, NOISE):
        robustcheck.evaluate([tint()], tinted(), suite).save_baseline("base.json")
    assert (project / "base.json").is_symlink()
    assert len(json.loads((project / "shared/base.json").read_text())["cells"]) == 4
