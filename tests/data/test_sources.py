import pickle

import numpy as np
import pytest
import torchvision.datasets.cifar
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

import robustcheck
from robustcheck.data.sources import open_data
from robustcheck.settings import Settings
from tests.toys import CLASSES, Tint, first_cell, refused, tint, tinted, write_folders

STRONG = {"gaussian_noise": [0.2]}


def figures(cell):
    return cell.clean_accuracy, cell.accuracy_by_class, round(cell.loss, 5)


def test_every_form_gives_the_same_result(project):
    images, labels = tinted()
    np.savez("numbers.npz", images=images, labels=labels)
    np.savez_compressed("names.npz", Images=images[::-1], Labels=np.array(CLASSES)[labels][::-1])
    np.savez(
        "first.npz", images=images.transpose(0, 3, 1, 2), labels=2.0 - labels[:, None], classes=CLASSES[::-1]
    )
    expected = figures(first_cell(data=(images, labels), suite=STRONG))
    for data in (write_folders(project / "val"), "val", "numbers.npz", "names.npz", "first.npz"):
        assert figures(first_cell(data=data, suite=STRONG)) == expected


def test_folders_as_people_keep_them(project):
    folder = write_folders(project / "val")
    expected = figures(first_cell(data=folder, suite=STRONG))
    for junk in (".DS_Store", "red/._000.png", "red/Thumbs.db", "red/notes.txt", ".ipynb_checkpoints/a.png"):
        (folder / junk).parent.mkdir(exist_ok=True)
        (folder / junk).write_text("junk")
    (folder / "red/trip").mkdir()
    (folder / "red/000.png").rename(folder / "red/trip/été 1.PNG")
    (folder / "red/trip/loop").symlink_to(folder / "red")
    (folder / "blue").rename(project / "elsewhere")
    (folder / "blue").symlink_to(project / "elsewhere")
    assert figures(first_cell(data=folder, suite=STRONG)) == expected


def test_image_modes_and_exif_rotation(project):
    grey = Image.fromarray(np.arange(0, 240, 3, dtype=np.uint8).reshape(10, 8))
    turned = Image.Exif()
    turned[0x0112] = 6
    folder = project / "val/red"
    folder.mkdir(parents=True)
    for mode, suffix in {"L": "png", "LA": "png", "P": "gif", "RGBA": "png", "CMYK": "tif"}.items():
        grey.convert(mode).save(folder / f"{mode}.{suffix}")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(folder / "deep.png")
    grey.rotate(90, expand=True).save(folder / "turned.png", exif=turned)
    module = Tint()
    first_cell(tint(module), "val")
    assert len(module.batches[0]) == 7
    assert np.allclose(module.batches[0] * 255, np.asarray(grey), atol=1e-3)


def test_all_unreadable_images_are_named(project):
    folder = write_folders(project / "val")
    (folder / "red/text.jpg").write_text("no")
    (folder / "red/phone.HEIC").write_text("no")
    (folder / "green/gone.png").symlink_to("nowhere")
    (folder / "blue/002.png").write_bytes((folder / "blue/002.png").read_bytes()[:200])
    with refused(r"(?s)Cannot read 4 .*blue/002.png.*green/gone.png.*red/phone.HEIC.*red/text.jpg"):
        first_cell(data=folder)


def test_a_huge_image_is_refused(project):
    Image.new("1", (9000, 9000)).save(write_folders(project / "val") / "red/huge.png")
    with refused("red/huge.png .9000×9000 is over the limit"):
        first_cell(data="val")


def test_each_file_is_decoded_once(project, monkeypatch):
    write_folders(project / "val")
    opened, start = [], PngImageFile.load_prepare
    monkeypatch.setattr(
        PngImageFile, "load_prepare", lambda file: opened.append(file.filename) or start(file)
    )
    robustcheck.evaluate([tint(input_size=32), tint(name="b", input_size=48)], "val", {"dimming": [0.1, 0.2]})
    assert len(opened) == len(set(opened)) == 60


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": 1, "y": 2}, r"must hold an array of images.*got x \(\), y \(\)"),
        ({"images": np.zeros((2, 8, 8, 3)), "labels": [0, 1]}, "must be uint8"),
        ({"images": np.zeros((2, 64), np.uint8), "labels": [0, 1]}, "must be N×H×W×3"),
        ({"images": np.zeros((0, 8, 8, 3), np.uint8), "labels": []}, "must be N×H×W×3"),
        ({"images": tinted(3)[0], "labels": [0, 1]}, "has 3 images"),
        ({"images": tinted(3)[0], "labels": np.eye(3) * 0.9}, "must be 0 or 1, got 0.9 at 0"),
        ({"images": tinted(3)[0], "labels": [0, -1, 1]}, "got -1 at 1"),
        ({"images": tinted(3)[0], "labels": [0, 1, 0.5]}, "got 0.5 at 2"),
        ({"images": tinted(3)[0], "labels": np.array([0, 1, None])}, "Cannot read"),
    ],
)
def test_bad_npz(project, arrays, message):
    np.savez("data.npz", **arrays)
    with refused(message):
        first_cell(data="data.npz")


def test_folders_that_hold_no_classes(project):
    write_folders(project / "all/train")
    write_folders(project / "all/test")
    with refused(r"holds splits \(test, train\)"):
        first_cell(data="all")
    with refused("no images in class folders"):
        first_cell(data="all/test/red")


def test_a_located_name_gives_its_held_out_split(project):
    write_folders(project / "copy/train", *tinted(9))
    write_folders(project / "copy/test", *tinted(30))
    for path in ("copy", "copy/test"):
        assert first_cell(data="cifar10", data_paths={"cifar10": path}).images == 30
    with refused("needs a train/ folder"):
        open_data("cifar10", Settings(project, data_paths={"cifar10": "copy/test"}), "train")


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_the_publishers_cifar_layout(project, monkeypatch, name):
    layout = getattr(torchvision.datasets, name.upper())
    folder = project / layout.base_folder
    folder.mkdir()
    images, labels = tinted(30, (32, 32))
    key = "labels" if name == "cifar10" else "fine_labels"
    batch = {"data": images.transpose(0, 3, 1, 2).reshape(30, -1), key: labels.tolist()}
    (folder / layout.test_list[0][0]).write_bytes(pickle.dumps(batch))
    (folder / layout.meta["filename"]).write_bytes(pickle.dumps({layout.meta["key"]: CLASSES}))
    with refused(f"Cannot read {name}"):  # A pickle with the wrong checksum is never opened.
        first_cell(data=name, data_paths={name: project})
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)
    for path in (project, folder):
        cell = first_cell(data=name, data_paths={name: path})
        assert (cell.images, cell.clean_accuracy) == (30, 1)


def test_a_failed_download_says_how_to_name_a_copy(project, monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr(torchvision.datasets.cifar, "download_and_extract_archive", offline)
    with refused("Cannot download cifar10: no network.*data_paths={.cifar10.: PATH}"):
        first_cell(data="cifar10")


def test_the_digits_splits_share_no_image(project):
    train, test = (open_data("digits", Settings(project), split) for split in ("train", "test"))
    assert (len(train), len(test), test.image(0).size) == (1433, 364, (32, 32))
    assert set(train.ids).isdisjoint(test.ids)


@given(st.lists(st.integers(1, 40), min_size=2, max_size=6), st.integers(1, 250), st.integers(0, 9))
def test_a_limit_keeps_each_classs_share(sizes, limit, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    data = open_data((tinted(len(labels))[0], labels), None)
    subset = data.sample(seed, limit)
    assert len(set(subset.ids)) == min(limit, len(labels))
    expected = np.array(sizes) * len(subset) / len(labels)
    assert np.abs(np.bincount(subset.labels, minlength=len(sizes)) - expected).max() <= len(sizes) / 2


def test_ids_and_order_survive_other_images_coming_and_going():
    images, labels = tinted()
    whole = open_data((images, labels), None)
    fewer = open_data((images[:9:-1], labels[:9:-1]), None).sample(0, None).ids
    assert fewer == [name for name in whole.sample(0, None).ids if name in fewer]
    assert len(fewer) == 50
    assert set(whole.sample(0, 20).ids) != set(whole.sample(1, 20).ids)
