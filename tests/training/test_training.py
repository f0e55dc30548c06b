import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import robustcheck
from robustcheck.cli import main
from robustcheck.training import material, trainer
from robustcheck.training.accelerating import accelerated
from robustcheck.training.architectures import cifar_resnet18
from robustcheck.training.augmenting import augment
from robustcheck.training.pollution import Polluter
from robustcheck.training.recipe import Pollution, Recipe
from robustcheck.training.wide_convolutions import wide_convolutions
from tests.toys import NOISE, first_cell, needs_gpu, noise_images, refused, tinted, write_folders
from tests.training.test_zoo import POLLUTION, RECIPE, set_up, stored

DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
EVERYTHING = (
    RECIPE
    + 'validation = 12\nkeep = "best"\nschedule = "one-cycle"\n'
    + "flip = true\ncrop = 2\ncutout = 3\naugmix = true\n"
    + "patch_gaussian = {size = 4, sigma = 0.1}\n"
    + POLLUTION.replace("[pollution]", "[[pollution]]")
    + 'redraw = true\n[[pollution]]\ncorruption = "dimming"\nparameters = {amount = 0.2}\nshare = 0.2\n'
)


def trained(project, recipe, **options):
    set_up(project, recipe)
    return robustcheck.evaluate(["zoo:tiny"], "val", NOISE, **options).to_dict()["subjects"][0]


def recipe(**keys):
    return Recipe(architecture="x", data="x", epochs=1, **keys)


@pytest.mark.parametrize("device", DEVICES)
def test_every_option_at_once_learns(project, device):
    subject = trained(project, EVERYTHING.replace("epochs = 6", "epochs = 12"), device=device)
    record = subject["training"]
    assert (record["images"], record["validation_images"], subject["clean"]["accuracy"]) == (48, 12, 1)
    assert {len(curve) for curve in record["curves"].values()} == {12}


@pytest.mark.parametrize(
    "keys",
    [
        'architecture = "cifar-resnet18"\nwidth = 0.125\n'
        'optimizer = "sgd"\nschedule = "cosine"\nprecision = "bf16"',
        'architecture = "test_vit"\ninput_size = 32\nschedule = "step"\n'
        "mean = [0.5, 0.5, 0.5]\nstd = [0.1, 0.1, 0.1]",
    ],
)
def test_other_architectures_train_and_load(project, keys):
    assert trained(project, RECIPE.replace('architecture = "test_resnet"', keys))["clean"]["accuracy"] > 0.9


def test_the_cifar_resnet_is_the_usual_one():
    assert sum(weights.numel() for weights in cifar_resnet18(10).parameters()) == 11_173_962
    assert cifar_resnet18(10, 0.25)[:-3](torch.zeros(2, 3, 32, 32)).shape == (2, 128, 4, 4)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("constant", [1, 1, 1, 1]), ("step", [1, 1, 0.1, 0.01]), ("cosine", [1, 0.8536, 0.5, 0.1464])],
)
def test_schedules(schedule, rates):
    optimizer = torch.optim.SGD([torch.zeros(1)], 1)
    stepper, found = trainer._schedule(optimizer, recipe(schedule=schedule), 4), []
    for _ in rates:
        found += stepper.get_last_lr()
        optimizer.step()
        stepper.step()
    assert found == pytest.approx(rates, abs=1e-4)


def test_the_epoch_with_the_lowest_validation_loss_is_kept(project):
    images, labels = tinted(seed=1)
    write_folders(project / "noisy", images, np.random.default_rng(0).permutation(labels))
    text = RECIPE.replace('"train"', '"noisy"').replace("epochs = 6", "epochs = 16") + "validation = 0.3\n"
    record = trained(project, text + 'keep = "best"')["training"]
    (best,) = stored(project)
    assert record["kept_epoch"] == 1 + np.argmin(record["curves"]["validation_loss"]) < 16
    trained(project, text.replace("epochs = 16", f"epochs = {record['kept_epoch']}"))
    (stopped,) = set(stored(project)) - {best}
    torch.testing.assert_close(load_file(best), load_file(stopped), rtol=0, atol=0)


def test_validation_images_are_a_seeded_share_of_each_class_and_never_train(project, monkeypatch):
    seen = []
    monkeypatch.setattr(
        trainer, "augment", lambda batch, *_: seen[-1].update(i.numpy().tobytes() for i in batch) or batch
    )
    for more in ("", "seed = 1", "validation_seed = 1"):
        seen.append(set())
        trained(project, RECIPE + f"validation = 0.25\n{more}")
    assert seen[0] == seen[1] != seen[2]
    classes = [np.frombuffer(image, np.uint8).reshape(3, -1).mean(1).argmax() for image in seen[0]]
    assert np.bincount(classes).tolist() == [15, 15, 15]


def test_a_gate_on_training_images_is_refused(project):
    set_up(project)
    write_folders(project / "val", *(part[:2] for part in tinted(seed=1)))
    with refused(
        r"2 of the images of val are among those that zoo:tiny trains on \(green/001.png, red/000.png\)"
    ):
        first_cell("zoo:tiny", "val")


def test_a_named_sets_test_images_are_left_out_of_its_training_split(project):
    set_up(project, RECIPE.replace('"train"', '"mine"'))
    write_folders(project / "val", *(part[:2] for part in tinted(seed=1)))
    document = robustcheck.evaluate(["zoo:tiny"], "mine", NOISE, data_paths={"mine": "."}).to_dict()
    assert document["subjects"][0]["training"]["images"] == 58


def test_images_read_from_disk_train_as_those_held_in_memory(project, monkeypatch):
    held = trained(project, EVERYTHING, cache=False, device="cpu")
    monkeypatch.setattr(material, "HELD_BYTES", 0)
    assert trained(project, EVERYTHING, cache=False, device="cpu")["weights_digest"] == held["weights_digest"]


@pytest.mark.parametrize(("width", "stride"), [(1, 2), (2, 3), (3, 4), (2, 2)])
def test_bf16_gradients_are_right_on_maps_narrower_than_the_stride(width, stride):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(32, 48, 5, stride, 2).to(memory_format=torch.channels_last)
    maps = torch.randn(10, 32, 3, width).contiguous(memory_format=torch.channels_last)
    kinds = []
    layer.register_forward_hook(lambda layer, inputs, output: kinds.append(output.dtype))
    with accelerated(layer, torch.device("cpu"), "bf16", 10) as forward:
        found, expected = (torch.autograd.grad(run(maps).sum(), layer.weight) for run in (forward, layer))
    assert kinds == [torch.float32 if width < stride else torch.bfloat16, torch.float32]
    torch.testing.assert_close(found, expected, rtol=0.02, atol=0.1)


THIN = """
import torch
from robustcheck.training.accelerating import accelerated
for channels, stride, padding in [(1, 2, 0), (4, 2, 0), (7, (1, 3), 1)]:
    layer = torch.nn.Conv2d(channels, 8, 1, stride, padding).to(memory_format=torch.channels_last)
    maps = torch.randn(20, channels, 32, 32).contiguous(memory_format=torch.channels_last)
    with accelerated(layer, torch.device("cpu"), "fp32", 20) as forward:
        (found,) = torch.autograd.grad(forward(maps).square().mean(), layer.weight)
    (expected,) = torch.autograd.grad(layer.double()(maps.double()).square().mean(), layer.weight)
    torch.testing.assert_close(found, expected.float(), rtol=1e-3, atol=1e-4)
"""


def test_gradients_of_thin_strided_shortcuts_are_right_with_avx2():
    """oneDNN picks its instructions once in a process, and the fault can crash that."""
    limited = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.run([sys.executable, "-c", THIN], env=limited, timeout=120).returncode == 0


KILLED = """
import os, sys
from robustcheck.cli import main
from robustcheck.training import trainer
trainer.SAVING_SECONDS, step = 0, trainer._Training.step
trainer._Training.step = lambda self, *a: os._exit(9) if self.progress.step == 17 else step(self, *a)
main(["train", "tiny", *sys.argv[1:]])
"""


@pytest.mark.parametrize("device", DEVICES)
def test_a_killed_training_resumes_to_the_same_weights(project, monkeypatch, device):
    whole = trained(project, EVERYTHING, cache=False, device=device)
    assert (
        subprocess.run([sys.executable, "-c", KILLED, f"--device={device}"], env=os.environ).returncode == 9
    )
    (state,) = project.glob(".robustcheck_cache/checkpoints/*.unfinished")
    saved, steps, step = state.read_bytes(), [], trainer._Training.step
    monkeypatch.setattr(trainer._Training, "step", lambda *arguments: steps.append(1) or step(*arguments))
    for content, expected in ((saved, 30 - 17), (saved[:-1], 30)):
        steps.clear()
        state.write_bytes(content)
        resumed = trained(project, EVERYTHING, device=device)
        assert (len(steps), resumed["weights_digest"], state.exists()) == (
            expected,
            whole["weights_digest"],
            False,
        )
        assert resumed["training"]["curves"] == whole["training"]["curves"]
        stored(project)[0].unlink()


def test_the_command_trains_what_a_gate_then_loads(project, capsys, monkeypatch):
    set_up(project, RECIPE + "validation = 6")
    assert main(["train", "model_zoo/tiny.toml"]) == 0
    printed = capsys.readouterr().out
    assert ("validation loss" in printed, "Kept epoch 6" in printed, str(stored(project)[0]) in printed) == (
        True,
    ) * 3
    monkeypatch.setattr(trainer, "train", None)
    assert first_cell("zoo:tiny", "val").clean_accuracy > 0.9
    assert main(["train", "tinny"]) == 2


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('keep = "best"', "needs a validation split"),
        ("width = 0.5", "width is only for"),
        ("validation = 2.5", "a whole number of images"),
        ("validation = 59", "has 1 beside the 59 for validation"),
        ("mean = [0.5, 0.5, 0.5]", "go together"),
        ("mean = [128, 128, 128]\nstd = [1, 1, 1]", "less than or equal to 1"),
        ("patch_gaussian = {size = 3}", "patch_gaussian.sigma is missing"),
        (
            POLLUTION.replace("[pollution]", "[[pollution]]").replace("0.1", "0.6") * 2,
            "add up to more than 1",
        ),
    ],
)
def test_recipes_that_make_no_sense(project, more, message):
    with refused(message):
        trained(project, RECIPE + more)


@given(st.integers(1, 60), st.floats(0, 0.5), st.floats(0, 0.5))
def test_each_corruption_of_a_mix_has_its_own_share(count, first, second):
    mix = [
        Pollution(corruption=name, parameters={"amount": 1}, share=share)
        for name, share in (("dimming", first), ("brightness", second))
    ]
    images = torch.full((count, 3, 8, 8), 100, dtype=torch.uint8)
    levels = Polluter(count, mix, 0).apply(images, torch.arange(count), 0)[:, 0, 0, 0].tolist()
    assert (levels.count(0), count - levels.count(100)) == (
        round(first * count),
        round((first + second) * count),
    )


def test_crops_reach_every_shift_and_pad_with_black():
    torch.manual_seed(0)
    image = noise_images(1, 8, 10)
    padded = torch.nn.functional.pad(image[0], (2,) * 4)
    shifts = {padded[:, y : y + 8, x : x + 10].numpy().tobytes() for y in range(5) for x in range(5)}
    assert {
        each.numpy().tobytes() for each in augment(image.expand(400, -1, -1, -1), recipe(crop=2), [])
    } == shifts


@pytest.mark.parametrize("keys", [{"cutout": 4}, {"patch_gaussian": {"size": 4, "sigma": 0.2}}])
def test_cutout_and_patch_gaussian_change_one_square(keys):
    torch.manual_seed(0)
    images = torch.full((300, 3, 12, 12), 128, dtype=torch.uint8)
    result = augment(images, recipe(**keys), (0.2, 0.4, 0.6))
    changed = (result != images).any(1)
    assert max(changed.any(side).sum(1).max() for side in (1, 2)) == 4
    assert changed.any(0).all()
    values = result.permute(0, 2, 3, 1)[changed].float()
    if "cutout" in keys:
        assert values.unique(dim=0).tolist() == [[51, 102, 153]]
    else:
        assert values.std() == pytest.approx(255 * 0.2 / 3**0.5, rel=0.1)


def test_augmix_draws_for_each_image():
    torch.manual_seed(0)
    assert len(augment(noise_images(1).expand(6, -1, -1, -1), recipe(augmix=True), []).unique(dim=0)) == 6


@given(st.integers(33, 40), st.sampled_from([7, 8, 11, 16]), st.sampled_from([7, 8, 12]))
def test_wide_convolutions_give_the_same_values_and_gradients(count, height, width):
    torch.manual_seed(0)
    count *= max(1, torch.get_num_threads() // 4 + 1)
    layer = torch.nn.Conv2d(64, 72, 3, padding=1, bias=False)
    maps = torch.randn(count, 64, height, width, requires_grad=True)
    with wide_convolutions() as mode:
        with mode:
            quick = layer(maps)
        assert "_Convolution" in quick.grad_fn.name()
        found = [
            (y, *torch.autograd.grad(y.square().sum(), [maps, layer.weight])) for y in (quick, layer(maps))
        ]
    for ours, truth in zip(*found, strict=True):
        assert (ours - truth).abs().max() < 3e-5 * truth.abs().max()


@pytest.mark.parametrize("data", ["splits", "named"])
def test_a_folder_of_parquet_splits_trains_on_its_training_split(project, data):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    set_up(project, RECIPE.replace('"train"', f'"{data}"'))
    (project / "splits").mkdir()
    for split, files in (("train", project.glob("train/*/*")), ("test", project.glob("val/*/00*"))):
        rows = [{"image": file.read_bytes(), "label": file.parent.name} for file in sorted(files)]
        parquet.write_table(arrow.Table.from_pylist(rows), project / f"splits/{split}-0.parquet")
    (subject,) = robustcheck.evaluate(["zoo:tiny"], data, NOISE, data_paths={"named": "splits"}).to_dict()[
        "subjects"
    ]
    assert (subject["training"]["images"], subject["images"]) == (60, 10)
    (project / "splits/train-0.parquet").unlink()
    with refused("only held-out splits|needs a train/ folder"):
        first_cell("zoo:tiny", "val", data_paths={"named": "splits"})


def test_editing_a_polluting_corruption_trains_again(project):
    counts = []
    for divisor in (2, 2, 3):
        robustcheck.register_corruption(lambda image, sigma, by=divisor: image // by, name="mine")
        trained(project, RECIPE + POLLUTION.replace("gaussian_noise", "mine"))
        counts.append(len(stored(project)))
    assert counts == [1, 1, 2]
