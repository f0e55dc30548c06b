"""Arrays, parquet folders, class names and photographs as others publish them."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from robustcheck.data.labels import imagenet_classes, map_labels
from robustcheck.data.spec import Data
from tests.data.test_labels import wide
from tests.data.test_tables import COUNT, IMAGES, LABELS, NAMES, pixels, read, titles
from tests.toys import CLASSES, first_cell, refused, tint, write_folders

NAMED = {"_type": "ClassLabel", "names": CLASSES}


def write_parquet(path, count=COUNT, features=None, image="image", **columns):
    pa = pytest.importorskip("pyarrow", reason="needs the parquet extra")
    import pyarrow.parquet as pq

    files = [io.BytesIO() for _ in range(count)]
    for file, picture in zip(files, IMAGES, strict=False):
        Image.fromarray(picture).save(file, "PNG")
    columns = {
        image: [{"bytes": file.getvalue()} for file in files],
        **(columns or {"label": LABELS[:count]}),
    }
    notes = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, metadata=notes), path)
    return path


@pytest.mark.parametrize(
    ("images", "labels"), [("x_{}", "y_{}"), ("{}_images", "{}_labels"), ("{}X", "{}Tint")]
)
def test_an_npz_file_of_splits(images, labels):
    def arrays(**sizes):
        pairs = (images, IMAGES), (labels, LABELS)
        return {key.format(split): each[:size] for split, size in sizes.items() for key, each in pairs}

    np.savez("all.npz", **arrays(train=9, test=6))
    assert (len(read("all.npz")), len(read("all.npz", split="train"))) == (6, 9)
    np.savez("all.npz", **arrays(train=9, val=3, test=6))
    with refused(r"several held-out splits \(test, val\).*Data\(split="):
        read("all.npz")
    assert titles(read(Data("all.npz", split="validation"))) == [0, 1, 2]


def test_the_other_arrays_of_an_npz_file():
    np.savez("plain.npz", IMAGES, LABELS)
    assert first_cell(data="plain.npz").clean_accuracy == 1
    sites = [b"n ", b"s"] * 12
    np.savez("a.npz", images=IMAGES, labels=LABELS, masks=IMAGES, site=sites, mean=[0.5], notes=[{}] * COUNT)
    assert read("a.npz").columns == {"site": ["n", "s"] * 12}
    np.savez("b.npz", masks=255 - IMAGES, scans=IMAGES, site=sites, truth=LABELS)
    with refused(r"masks, scans.*Data\(image_column="):
        read("b.npz")
    with refused(r"site, truth.*Data\(label_column="):
        read(Data("b.npz", image_column="scans"))
    assert first_cell(data=Data("b.npz", image_column="scans", label_column="truth")).clean_accuracy == 1


def test_a_parquet_file_is_read_by_its_columns():
    taken = np.arange(COUNT).astype("datetime64[ns]")
    columns = {"tint": LABELS, "site": ["n", None] * 12, "box": [[1, 2]] * COUNT, "taken": taken}
    data = read(write_parquet("a.parquet", features={"tint": NAMED}, image="scan", **columns))
    assert (titles(data), data.columns["tint"], data.columns["site"]) == (NAMES, NAMES, ["n", ""] * 12)
    assert [*data.columns] == ["tint", "site", "taken"]
    assert titles(read(Data("a.parquet", label_column="TINT"))) == NAMES
    with refused(r"Data\(label_column="):
        read(write_parquet("b.parquet", **columns))


@pytest.mark.parametrize("layout", ["{}/{}-00000-of-00001", "{}/{}/0000", "data/{}/set-{}"])
def test_configurations_by_their_folders(layout):
    def write(name, **sizes):
        for split, size in sizes.items():
            write_parquet(f"hub/{layout.format(name, split)}.parquet", size)

    write("cropped", train=2, test=3)
    assert (len(read("hub")), len(read("hub", split="train"))) == (3, 2)
    write("full", train=4, test=5, validation=6)
    with refused(r"several configurations \(cropped, full\).*Data\(configuration="):
        read("hub")
    assert len(read(Data("hub", configuration="full", split="val"))) == 6
    with refused("Did you mean 'full'"):
        read(Data("hub", configuration="ful"))


def test_splits_whose_names_start_alike_stay_apart():
    for size, split in enumerate(["train", "train_extra", "test", "test_hard"], 1):
        write_parquet(f"hub/data/{split}-00000-of-00001.parquet", size)
    with refused(r"held-out splits \(test, test_hard\)"):
        read("hub")
    assert [len(read(Data("hub", split=split))) for split in ("test", "test_hard")] == [3, 4]


def test_configurations_by_the_data_sets_card():
    for size, name in enumerate(["data/small-a", "data/small-b", "data/large", "more/x-test"], 1):
        write_parquet(f"hub/{name}.parquet", size)
    write_folders(Path("hub/figures"), IMAGES[:1], LABELS[:1])
    card = """---
configs:
- config_name: 160
  default: true
  data_files:
  - {split: train, path: data/small-a*}
  - {split: holdout, path: [data/small-b*]}
- {config_name: large, data_files: data/large.parquet}
- {config_name: more, data_dir: more}
- {config_name: absent, data_dir: absent}
---
"""
    Path("hub/README.md").write_text(card, newline="\r\n")
    assert [len(read(Data("hub", configuration=name))) for name in (None, "160", "large", "more")] == [
        2,
        2,
        3,
        4,
    ]
    with refused("lacks the files of its configuration absent"):
        read(Data("hub", configuration="absent"))
    Path("hub/README.md").write_text(card.replace("config_name", "name"))
    with refused("Cannot read the configs"):
        read("hub")


def test_synsets_after_a_background_class(project):
    write_folders(project, IMAGES, LABELS, ["n03126707", "n01440764", "n02012849"])
    assert first_cell(tint(wide([518, 1, 135], 1001), classes=None), project).clean_accuracy == 1


class Aliased(list):
    classes = [("crimson", "red"), ("green",), ("blue", "azure")]  # noqa: RUF012


def test_a_class_with_several_names_matches_by_one():
    data = Aliased(zip(IMAGES, LABELS, strict=True))
    assert first_cell(tint(wide([2, 1, 0], 3), classes=CLASSES[::-1]), data).clean_accuracy == 1
    for names in (["red, dark", "red, light", "blue"], ["red, green", "green", "blue"]):
        with refused("Unknown class for tint: 'red, "):
            first_cell(data=(IMAGES, np.array(names)[LABELS]))


def test_a_whole_list_of_names_places_the_few_that_clash():
    classes = imagenet_classes()
    names = [aliases[-1] for aliases in classes]
    names[517] = "crane2"
    np.savez("a.npz", images=IMAGES[:3], labels=[517, 134, 0], classes=names)
    assert map_labels(read("a.npz"), "net", classes, 1000).targets.tolist() == [517, 134, 0]
    names[:2] = names[1], names[0]
    np.savez("a.npz", images=IMAGES[:2], labels=[0, 1], classes=names)
    assert map_labels(read("a.npz"), "net", classes, 1000).targets.tolist() == [1, 0]


def test_heic_photographs(project, monkeypatch):
    heif = pytest.importorskip("pillow_heif", reason="needs the heic extra")
    upright = Image.new("RGB", (32, 64), "red")
    upright.paste("blue", (0, 32, 32, 64))
    (exif := Image.Exif())[0x0112] = 6
    (project / "val/red").mkdir(parents=True)
    stored = upright.rotate(90, expand=True)
    heif.encode("RGB", stored.size, stored.tobytes(), project / "val/red/IMG_1.HEIC", exif=exif.tobytes())
    assert read("val").size(0) == (64, 32)
    assert np.abs(pixels(read("val"))[0].astype(int) - upright).mean() < 8
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with refused("red/IMG_1.HEIC .*`heic` extra"):
        first_cell(data="val")


@pytest.mark.parametrize("source", ["all.npz", "all.parquet", "folder"])
def test_rows_for_training_are_left_out_of_any_file_with_a_column_of_splits(source):
    parts = ["train", "val"] * (COUNT // 2)
    if source == "all.npz":
        np.savez(source, images=IMAGES, labels=LABELS, split=parts)
    else:
        write_parquet("folder/all.parquet" if source == "folder" else source, label=LABELS, split=parts)
    assert pixels(read(source)).tolist() == IMAGES[1::2].tolist()
    assert read(source).labels.tolist() == LABELS[1::2].tolist()
    if source == "all.parquet":
        assert pixels(read(Data(source, split="train"))).tolist() == IMAGES[::2].tolist()
