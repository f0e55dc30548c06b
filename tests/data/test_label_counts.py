"""Several labels an image, or none."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

from robustcheck.data.imageset import NO_LABEL
from robustcheck.data.spec import Data
from tests.data.test_published import NAMED, write_parquet
from tests.data.test_tables import COUNT, IMAGES, LABELS, NAMES, pixels, read, save, titles, write
from tests.toys import CLASSES, refused, write_folders

SETS = [{"red"}, {"green"}, {"blue"}, {"red", "blue"}, set(), {"red", "green", "blue"}] * 4
HOT = np.array([[name in each for name in CLASSES] for each in SETS], np.int64)


def listed(cells):
    save()
    return write("path,label", 'pics/p{n}.png,"{name}"', cells=cells)


@pytest.mark.parametrize("mark", ["|", "; ", ",", ", ", " "])
def test_several_names_in_a_cell(mark):
    assert titles(read(listed([mark.join(each) for each in SETS]))) == SETS


@pytest.mark.parametrize(
    "names",
    [
        ["tench, Tinca tinca", "maillot", "maillot, tank suit", "missile", "projectile, missile"],
        ["golden retriever", "labrador retriever", "dog", "hot dog"],
        [f"{plant}, {state}" for plant in ("pea", "oat", "fig") for state in ("well", "rust", "rot")],
        ["tench, Tinca tinca", "church", "parachute", "cassette"],
        ["joker", *(f"{rank} of {suit}" for rank in ("ace", "two", "six", "ten") for suit in "abcd")],
        ["Aves;Corvus", "Aves;Pica"],
        ["0", "0,5", "1", "1,5", "2"],
    ],
)
def test_single_names_with_such_marks_stay_whole(names):
    assert titles(read(listed(names)))[: len(names)] == names


def test_names_that_never_stand_alone_show_by_how_they_combine():
    cells = [
        f"{sky} forest{more}" for sky in ("clear", "haze") for more in ("", " road", " lake", " road lake")
    ]
    assert titles(read(listed(cells)))[:8] == [set(cell.split()) for cell in cells]


def test_the_task_settles_doubt():
    assert titles(read(listed(["a b", "b c", "c"]), "several"))[:3] == [{"a", "b"}, {"b", "c"}, {"c"}]
    assert titles(read(listed(["red", "panda", "red panda"]), "one"))[2] == "red panda"
    assert titles(read(listed(["tench, Tinca tinca", ""]), "several"))[:2] == [{"tench, Tinca tinca"}, set()]
    assert titles(read(listed(["3,0", "3", "0"])))[:2] == ["3", "3"]
    assert titles(read(listed(["3,0", "3", "0", "0,3"])))[0] == {"3", "0"}
    with refused(r'image 2 \(pics/p1.png\) has 2.*task="multilabel"'):
        read(listed(["a", "a|b"]), "one")
    for source in ((IMAGES, LABELS), (IMAGES, np.eye(3)[LABELS])):
        assert read(source).labels.tolist() == LABELS.tolist()
        assert read(source, "several").labels.tolist() == np.eye(3)[LABELS].tolist()


def test_a_column_for_each_class():
    save()
    rows = [",".join(map(str, row)) for row in HOT]
    data = read(write("scan,red,green,blue", "p{n},{name}", cells=[row.replace("1", "TRUE") for row in rows]))
    assert (titles(data), data.classes, data.labels.dtype) == (SETS, CLASSES, np.int64)
    with refused("Training needs one label an image"):
        read("list.csv", split="train")
    assert read(write("", "p{n},{name}", cells=rows)).classes is None
    write("scan,red,green,blue,site", "p{n},{name},{site}", cells=rows)
    with refused(r"Data\(label_column=\['red', 'green', 'blue'\]\)"):
        read("list.csv")
    assert titles(read("list.csv", "several")) == titles(read(Data("list.csv", label_column=CLASSES))) == SETS
    assert read(Data("list.csv", label_column=["blue"])).labels.tolist() == HOT[:, 2:].tolist()
    for odd in ("", "-1", "2"):
        with refused(f"Line 3 .* 0 or 1 for the class blue, got '{odd}'"):
            read(
                write("scan,red,green,blue", "p{n},{name}", cells=[rows[0], f"0,1,{odd}", *rows[2:]]),
                "several",
            )


def test_vectors_and_lists():
    np.savez("a.npz", images=IMAGES, labels=HOT.astype(bool), classes=CLASSES)
    places = [np.flatnonzero(row).tolist() for row in HOT]
    for source in (
        "a.npz",
        (IMAGES, HOT),
        TensorDataset(torch.tensor(IMAGES), torch.tensor(HOT).float()),
        list(zip(IMAGES, places, strict=True)),
        write_parquet("a.parquet", labels=places, features={"labels": {"feature": NAMED}}),
        write_parquet("b.parquet", labels=HOT.tolist()),
        Data(write_parquet("c.parquet", **dict(zip(CLASSES, HOT.T, strict=True))), label_column=CLASSES),
    ):
        assert read(source).labels.tolist() == HOT.tolist()
    assert (
        titles(read("a.parquet")) == titles(read(write_parquet("d.parquet", tags=[*map(list, SETS)]))) == SETS
    )
    pairs = write_parquet("e.parquet", labels=[[0, 1]] * COUNT, features={"labels": [NAMED]})
    assert titles(read(pairs))[0] == {"red", "green"}
    np.savez("a.npz", images=IMAGES, labels=HOT, classes=CLASSES[:2])
    with refused("2 classes, but 3 columns"):
        read("a.npz")


def test_images_without_labels(project):
    save("pics/p{:02}.png")
    np.savez("a.npz", images=IMAGES)
    for source in (
        "pics",
        write("", "pics/p{n:02}.png", "list.txt"),
        write("path,label", "pics/p{n:02}.png,-1"),
        "a.npz",
        write_parquet("a.parquet", label=[-1] * COUNT),
        IMAGES,
        [*map(Image.fromarray, IMAGES)],
        [{"image": image} for image in IMAGES],
        TensorDataset(torch.tensor(IMAGES)),
    ):
        data = read(source, "none")
        assert (data.labels.tolist(), data.classes) == ([NO_LABEL] * COUNT, None)
        assert (pixels(data) == IMAGES).all()
        with refused('is unlabelled.*task="consistency"'):
            read(source)
    assert (
        read(write_folders(project / "all/test", IMAGES, LABELS).parent, "none").ids[0] == "test/blue/002.png"
    )
    assert read(write("scan,truth,site", "p{n:02},{name},{site}"), "none").columns["truth"] == NAMES
    with refused("reads no labels"):
        read(Data("list.csv", label_column="truth"), "none")
