"""A table is read by what its columns hold, and what that leaves open is asked for."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from robustcheck.data.sources import is_on_disk, name_of, open_data
from robustcheck.data.spec import Data, as_data
from robustcheck.settings import Settings
from robustcheck.wording import in_command
from tests.toys import CLASSES, first_cell, refused, tinted

COUNT = 24
IMAGES, LABELS = tinted(COUNT, (8, 8))
NAMES = [CLASSES[label] for label in LABELS]


def read(source, labels="auto", split="test"):
    return open_data(source, Settings(Path.cwd()), split, labels)


def titles(data):
    if data.is_multilabel:
        return [
            {data.classes[at] if data.classes else at for at in np.flatnonzero(row)} for row in data.labels
        ]
    return [data.classes[label] if data.classes else label for label in data.labels]


def pixels(data):
    return np.array([data.image(at) for at in range(len(data))])


def save(pattern="pics/p{}.png", images=IMAGES):
    for at, image in enumerate(images):
        (path := Path(pattern.format(at, CLASSES[at % 3]))).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)


def write(header, line, file="list.csv", cells=NAMES):
    lines = [
        line.format(
            n=at,
            name=cells[at % len(cells)],
            k=at % 3,
            odd=at % 2,
            site="ns"[at % 2],
            hot=np.eye(3, dtype=int)[at % 3],
        )
        for at in range(COUNT)
    ]
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("\n".join([header, *lines]), "utf-8")
    return file


@pytest.mark.parametrize(
    ("files", "header", "line"),
    [
        ("p{}.png", "", "p{n}.png {name}"),
        ("pics/my p{}.png", "Held-out set\n", "my p{n}.png  {name}"),
        ("pics/p{}.png", "", "{name} p{n}.png"),
        ("pics/p{}.png", "photo colour", "p{n} {name}"),
        ("pics/p{}.png", "\ufeffSurvey;;\r\n;;\r\nKey;Colour;Width", "P{n};{name};4\r\n;;"),
        ("a/b/{1}/p{0}.png", "colour\tscan", "{name}\tp{n}.png"),
        ("a/b/p{}.png", "scan,colour", "B\\p{n}.PNG,{name}"),
        ("pics/p{}.png", "notes,scan,colour", "a\0/{n}" + "/b" * 1200 + ",PICS/P{n}.png,{name}"),
        ("pics/{}.png", "key,colour,part", "{n},{name},val"),
        ("pics/p{}.png", ",key,scan,colour", "{n},p{n},p{n}.png,{name}"),
        ("pics/p{}.png", "Scan;Size;Zone;CategoryId", "p{n}.png;{odd}0;{site};{name}"),
        ("pics/p{}.png", "scan, red, green, blue", "p{n}.png, {hot[0]}, {hot[1]}.0, {hot[2]}"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_table_as_it_is_published(files, header, line):
    save(files)
    data = read(write(header, line))
    assert (titles(data), pixels(data).tolist()) == (NAMES, IMAGES.tolist())


def test_a_gate_runs_on_what_the_user_names():
    save()
    write("scan,guess,truth", "p{n},red,{name}")
    assert first_cell(data=Data("list.csv", label_column="Truth")).clean_accuracy == 1
    assert first_cell(data=Data("list.csv", label_column="guess")).clean_accuracy == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("scan,truth,site", "p{n},{name},{site}"),
        ("scan,truth,predicted_label", "p{n},{name},{k}"),
        ("scan,truth,left,right", "p{n},{name},{odd},{hot[0]}"),
        ("path,truth,class,category", "pics/p{n}.png,{name},{k},{site}"),
    ],
)
def test_a_label_column_in_doubt_is_asked_for(header, line):
    save()
    with refused(r"labels of .* could be in .*Data\(label_column=") as error:
        read(write(header, line))
    assert "--label-column" in error.value.message.spelled(in_command)
    assert titles(read(Data("list.csv", label_column="truth"))) == NAMES


def test_two_columns_of_images_are_asked_about():
    save()
    save("masks/p{}.png", 255 - IMAGES)
    with refused(r"name images: mask, scan.*Data\(image_column="):
        read(write("mask,scan,label", "masks/p{n}.png,pics/p{n}.png,{name}"))
    assert (pixels(read(Data("list.csv", image_column="scan"))) == IMAGES).all()
    with refused("name images: key, mask"):
        read(write("key,mask,label", "p{n},masks/p{n}.png,{name}"))
    with refused("Cannot read 24 .*\n  lost/p0.png"):
        first_cell(data=write("mask,path,label", "masks/p{n}.png,lost/p{n}.png,{name}"))


def test_names_that_two_folders_hold():
    save("train/p{}.png", 255 - IMAGES)
    save("test/p{}.png")
    assert (pixels(read(write("key,colour", "p{n},{name}", "test_labels.csv"))) == IMAGES).all()
    assert (pixels(read(Data(write("key,colour", "p{n},{name}"), image_folder="test"))) == IMAGES).all()
    Path("test/p5.png").unlink()  # That only train/ has them all is no evidence.
    for table in ("list.csv", "test_labels.csv"):
        with refused(r"test/p0.png, train/p0.png.*Data\(image_folder="):
            read(table)
    save("train/p{}.bmp")
    with refused("p0.bmp, p0.png. List it with its ending"):
        read(Data("list.csv", image_folder="train"))


def test_images_outside_the_tables_folder():
    save()
    assert titles(read(write("key,colour", "pics/p{n},{name}", "notes/list.csv"))) == NAMES
    with refused(r"No column .* names image files.*Data\(image_folder="):
        read(write("key,colour", "p{n},{name}", "notes/list.csv"))
    for folder in ("pics", "../pics", Path.cwd() / "pics"):
        assert read(Data("notes/list.csv", image_folder=folder)).ids[0] == "p0.png"
    with refused('image_folder="pix". is no folder'):
        read(Data("notes/list.csv", image_folder="pix"))


@pytest.mark.parametrize(("header", "line"), [("", "p{n} {name}"), ("key,colour,note", "p{n},{name},n{n}")])
def test_a_first_row_whose_file_is_lost_is_no_header(header, line):
    save()
    Path("pics/p0.png").unlink()
    with refused("Cannot read 1 .*\n  p0 "):
        first_cell(data=write(header, line))


def test_columns_are_kept_and_a_split_is_picked():
    save()
    write("path,label,site,part", "pics/p{n}.png,{k}, {site} ,{name}", cells=["train", "valid"])
    assert read("list.csv").columns["site"] == ["s"] * 12  # not those that it was trained on
    assert read("list.csv", split="train").columns["site"] == ["n"] * 12
    held_out = read(Data("list.csv", split="val"))
    assert (held_out.ids[:2], held_out.columns["site"]) == (["pics/p1.png", "pics/p3.png"], ["s"] * 12)
    with refused("Unknown split .* 'test'.*Known: train, valid"):
        read(Data("list.csv", split="test"))
    write("path,label,part", "pics/p{n}.png,{k},{name}", cells=["train", "valid", "test"])
    with refused("several held-out splits"):
        read("list.csv")
    write("path,label,part", "pics/p{n}.png,{k},{name}", cells=["valid", "test"])
    assert len(read("list.csv")) == COUNT


def test_lists_as_pandas_saves_them():
    save()
    write(",path,labels", '{n},pics/p{n}.png,"{name}"', cells=["['a b', 'c']", "[]", "['c']"])
    assert titles(read("list.csv")) == [{"a b", "c"}, set(), {"c"}] * 8


def test_a_folder_with_its_table():
    for split, images in (("train", 255 - IMAGES), ("test", IMAGES)):
        save(f"all/{split}/p{{}}.png", images)
        write("file_name,label", "p{n}.png,{name}", f"all/{split}/metadata.csv")
    for data in map(read, ["all/test", Data("all", split="test")]):
        assert (titles(data), pixels(data).tolist()) == (NAMES, IMAGES.tolist())
    Path("all/test/metadata.csv").rename("all/test/answers.csv")
    with refused('unlabelled.*answers.csv.*task="consistency"'):
        read("all/test")


def test_a_long_table_touches_the_disk_once_a_row(monkeypatch):
    for at in range(1000):
        Path(f"p{at}.png").touch()
    rows = [f"{f'a{at},' * 20}p{at}.png,{at % 3}" for at in range(1000)]
    Path("list.csv").write_text("\n".join(rows))
    asked, is_file = [], os.path.isfile
    monkeypatch.setattr(os.path, "isfile", lambda path: asked.append(path) or is_file(path))
    assert len(read("list.csv")) == 1000
    assert 1000 <= len(asked) < 5000


def test_each_reading_of_a_file_has_its_own_name(project):
    settings = Settings(project)
    ways = [{}, {"split": "a"}, {"split": "b"}, {"configuration": "a"}, {"image_folder": project / "a"}]
    ways += [{"label_column": each} for each in ("a", ["a", "b"], ["a" * 50, "b"], ["a" * 50, "c"])]
    sources = {as_data({"path": project / "all.csv", **way}) for way in ways}
    names = {name_of(source, settings) for source in sources}
    assert len(names) == len(ways)
    assert {"all.csv", "all.csv:split-a", "all.csv:image_folder-a"} < names
    assert (is_on_disk(Data("digits"), settings), is_on_disk(Data("all.csv"), settings)) == (True, False)
    assert (os.fspath(Data(Path("a.csv"))), as_data("a.csv")) == ("a.csv", "a.csv")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"path": "pics", "label_column": "a"}, r"label_column=...\) does not apply to pics"),
        ({"path": "pics", "split": "test"}, "split=.* does not apply"),
        ({"path": "digits", "image_folder": "a"}, "image_folder=.* does not apply"),
        ({"path": "list.csv", "configuration": "a"}, "configuration=.* does not apply"),
        ({"path": "list.csv", "split": "test"}, "needs one column of splits"),
        ({"path": "list.csv", "label_column": "color"}, "Did you mean 'colour'"),
        ({"path": "list.csv", "label_column": []}, "must be a name"),
        ({"path": "list.csv", "label_column": ["a", "a"]}, "names a column twice"),
        ({"path": "list.csv", "label": "a"}, "Unknown data key 'label'"),
        ({"split": "test"}, "needs a path"),
    ],
)
def test_fields_that_cannot_be_used(fields, message):
    save(images=IMAGES[:12])
    write("key,colour", "p{n},{name}")
    with refused(message):
        read(as_data(fields))
