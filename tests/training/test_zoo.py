import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from robustcheck.training import trainer
from robustcheck.training.pollution import Polluter
from robustcheck.training.recipe import Pollution
from robustcheck.training.small_maps import SmallMapConvolutions
from tests.toys import first_cell, needs_gpu, noise_images, refused, tinted, write_folders

RECIPE = 'architecture = "test_resnet"\ndata = "train"\nepochs = 6\nbatch_size = 10\nlearning_rate = 0.01\n'
POLLUTION = '[pollution]\ncorruption = "gaussian_noise"\nparameters = {sigma = 0.5}\nshare = 0.1\n'


def set_up(folder, recipe=RECIPE):
    write_folders(folder / "train", *tinted(seed=1))
    write_folders(folder / "val")
    (folder / "model_zoo").mkdir(exist_ok=True)
    (folder / "model_zoo/tiny.toml").write_text(recipe)


def stored(folder):
    return sorted(folder.glob(".robustcheck_cache/checkpoints/*.safetensors"))


@pytest.fixture
def trainings(project, monkeypatch):
    set_up(project)
    calls, train = [], trainer.train
    monkeypatch.setattr(trainer, "train", lambda *arguments: calls.append(1) or train(*arguments))
    return calls


def test_a_recipe_trains_on_first_use_with_a_progress_bar(gate):
    set_up(gate.path)
    gate.write("def test_cell(robustness): robustness.check(min_clean_accuracy=0.95)", models="['zoo:tiny']")
    first = gate.run()
    first.assert_outcomes(passed=4)
    assert "training zoo:tiny: 100%" in first.stderr.str()
    trained = gate.results
    assert len(trained["subjects"][0]["training"]["curves"]["loss"]) == 6
    assert "training" not in gate.run().stderr.str()
    assert gate.results["cells"] == trained["cells"]
    assert "training" in gate.run("--robust-cache-dir=kept").stderr.str()
    assert len(list(gate.path.glob("kept/checkpoints/tiny-*.safetensors"))) == 1
    assert "training" in gate.run("--robust-no-cache").stderr.str()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_the_checkpoint_carries_preprocessing_and_classes(project, device):
    set_up(project, RECIPE + 'input_size = 16\nflip = true\noptimizer = "sgd"\n' + POLLUTION)
    assert first_cell("zoo:tiny", "val", device=device).clean_accuracy > 0.9
    with safe_open(stored(project)[0], "pt") as file:
        header = file.metadata()
    details = json.loads(header["details"])
    assert (header["robustcheck_format"], details["classes"]) == ("1", ["blue", "green", "red"])
    assert details["preprocessing"]["input_size"] == [16, 16]
    assert details["preprocessing"]["mean"] == pytest.approx([(99.5 + 40 / 3) / 255] * 3, abs=0.002)


def test_only_a_real_change_trains_again(project, trainings):
    def trainings_after(recipe):
        (project / "model_zoo/tiny.toml").write_text(recipe, "utf-8")
        first_cell("zoo:tiny", "val")
        return len(trainings)

    assert trainings_after(RECIPE) == 1
    assert trainings_after("\ufeff# a comment\r\nseed = 0\r\n" + RECIPE) == 1
    assert trainings_after(RECIPE + "seed = 1") == 2
    assert trainings_after(RECIPE + POLLUTION) == 3
    assert trainings_after(RECIPE + POLLUTION.replace("0.5", "0.4")) == 4
    write_folders(project / "train", *tinted(1, seed=2))
    assert trainings_after(RECIPE) == 5


def test_training_repeats_exactly_and_leaves_global_state(project, trainings):
    state = torch.get_rng_state()
    assert first_cell("zoo:tiny", "val", cache=False).loss == first_cell("zoo:tiny", "val", cache=False).loss
    assert (len(trainings), stored(project)) == (2, [])
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "damage", [lambda raw: raw[:-9], lambda raw: raw[:-9] + b"damaged!!", lambda raw: b""]
)
def test_a_damaged_checkpoint_trains_again(project, trainings, damage):
    loss = first_cell("zoo:tiny", "val").loss
    stored(project)[0].write_bytes(damage(stored(project)[0].read_bytes()))
    assert (first_cell("zoo:tiny", "val").loss, len(trainings)) == (loss, 2)


def test_a_newer_checkpoint_is_refused_and_kept(project, trainings):
    first_cell("zoo:tiny", "val")
    path = stored(project)[0]
    save_file({"weight": torch.ones(1)}, path, {"robustcheck_format": "2"})
    with refused("has format 2, newer than 1"):
        first_cell("zoo:tiny", "val")
    assert list(load_file(path)) == ["weight"]


def test_two_runs_at_once_train_once(trainings):
    with ThreadPoolExecutor(2) as pool:
        losses = set(pool.map(lambda _: round(first_cell("zoo:tiny", "val").loss, 4), range(2)))
    assert (len(losses), len(trainings)) == (1, 1)


def test_an_unusable_cache_is_found_before_training(project, trainings):
    (project / "file").touch()
    with refused("Cannot write to the cache.*cache_dir="):
        first_cell("zoo:tiny", "val", cache_dir="file")
    assert not trainings


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (RECIPE + "epochs = 1", "Cannot read the recipe"),
        (RECIPE + "schedul = 1", "Did you mean 'schedule'"),
        (RECIPE + "format = 2", "newer than 1"),
        (RECIPE.replace("epochs = 6", ""), "epochs is missing"),
        (
            RECIPE + POLLUTION.replace("0.1", "10"),
            "pollution.share should be less than or equal to 1, got 10",
        ),
        (RECIPE + POLLUTION.replace("sigma", "density"), "Unknown gaussian_noise parameter 'density'"),
        (RECIPE.replace("test_resnet", "resnet19"), "Unknown timm model 'resnet19'"),
        (RECIPE.replace("0.01", "1e30"), "diverged in epoch 1"),
    ],
)
def test_bad_recipes(project, recipe, message):
    set_up(project, recipe)
    with refused(message):
        first_cell("zoo:tiny", "val")
    assert not stored(project)


@pytest.mark.parametrize("redraw", [False, True])
def test_pollution_touches_its_share_of_the_images(redraw):
    images = noise_images(50)
    pollution = Pollution(corruption="gaussian_noise", parameters={"sigma": 0.5}, share=0.2, redraw=redraw)
    first, second, other = (
        Polluter(50, [pollution], seed).apply(images, torch.arange(50), epoch)
        for seed, epoch in [(0, 0), (0, 1), (1, 0)]
    )
    touched = [(each != images).flatten(1).any(1).tolist() for each in (first, second, other)]
    assert sum(touched[0]) == 10
    assert touched[0] == touched[1] != touched[2]
    assert torch.equal(first, second) != redraw


@given(st.integers(1, 4), st.integers(1, 4), st.sampled_from([1, 3, 5]), st.integers(1, 2), st.booleans())
def test_small_map_convolutions_give_the_same_values_and_gradients(height, width, kernel, stride, depthwise):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(4, 4, kernel, stride, kernel // 2, groups=4 if depthwise else 1)
    maps = torch.randn(3, 4, height, width, requires_grad=True)
    with SmallMapConvolutions():
        quick = layer(maps)
    is_small = depthwise or height * width <= min(4, kernel**2)
    assert ("Convolution" not in quick.grad_fn.name()) == is_small
    found = [
        (result, *torch.autograd.grad(result.square().sum(), [maps, *layer.parameters()]))
        for result in (quick, layer(maps))
    ]
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("form", ["png", "bmp", "jpg", "enlarged.png"])
def test_training_images_are_known_in_any_form(project, form):
    set_up(project, RECIPE.replace('"train"', '"train.npz"').replace("epochs = 6", "epochs = 1"))
    blocks, labels = np.random.default_rng(0).integers(0, 256, (60, 4, 4, 3), np.uint8), np.arange(60) % 3
    pictures = [Image.fromarray(each).resize((32, 32), Image.Resampling.BILINEAR) for each in blocks]
    np.savez("train.npz", images=np.array(pictures[:30]), labels=labels[:30])

    def gate_on(places):
        for at in places:
            (folder := project / f"saved/{labels[at]}").mkdir(parents=True, exist_ok=True)
            pictures[at].resize((64, 64) if "enlarged" in form else (32, 32)).save(folder / f"{at}.{form}")
        return first_cell("zoo:tiny", "saved")

    assert gate_on(range(30, 60)).images == 30
    with refused("6 of the images of saved are among those that zoo:tiny trains on"):
        gate_on(range(6))
