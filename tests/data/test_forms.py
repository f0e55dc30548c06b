"""CSV files, parquet files and Datasets give what class folders give."""

import json

import pytest
import torch
from PIL import Image
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from tests.data.test_sources import STRONG, figures
from tests.toys import CLASSES, first_cell, refused, tinted, write_folders


@pytest.fixture
def expected(project):
    return figures(first_cell(data=write_folders(project / "val"), suite=STRONG))


def rows(project):
    return [
        (path.relative_to(project).as_posix(), path.parent.name) for path in sorted(project.glob("val/*/*"))
    ]


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("path,label\n", "{path},{label}\n"),
        ("\ufeffMy images, 2026\r\n\r\nClass ; Notes;File Name\r\n", '{label} ;"a;b, c"; {path}\r\n;;\r\n'),
        ("sep=|\nIMAGE_PATH|LABEL\n", "{windows}|{label}\n"),
        ("id\tfilename\tcategory\r", "7\t./{path}\t{label}\r"),
        ("", "{path},{label}\n\n"),
        ("path,label\n", "{absolute},{number}.0\n"),
    ],
)
def test_a_csv_as_people_save_it(project, expected, header, line):
    lines = [
        line.format(
            path=path,
            label=label,
            windows=path.upper().replace("/", "\\"),
            absolute=project / path,
            number=CLASSES.index(label),
        )
        for path, label in rows(project)
    ]
    (project / "val.CSV").write_bytes((header + "".join(lines)).encode())
    assert figures(first_cell(data="val.CSV", suite=STRONG)) == expected


def test_one_class_spelt_in_several_ways(project, expected):
    lines = [f"{path},{label.title() if at % 2 else label}" for at, (path, label) in enumerate(rows(project))]
    (project / "val.csv").write_text("\n".join(["path,label", *lines]))
    assert figures(first_cell(data="val.csv", suite=STRONG)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n1,2,3", r"No column of .* names image files.*Data\(image_folder="),
        ("path,label", "lists no images"),
        ("path,label\nval/red/000.png,\nval/red/003.png,red", "Line 2 .* has no label"),
        ("path,label\nval/red/000.png,red,ish", "Line 2 .* more cells than the header"),
        ("path,label\nval/red/000.png,red\nval/red/000.png,blue", "twice, on lines 2 and 3"),
        ("file,image,label\nval/red/000.png,val/red/003.png,c", "several columns .*: file, image"),
        ("path,label\nlost.png,red\nval/gone.png,blue", r"(?s)Cannot read 2 .*lost.png.*val/gone.png"),
    ],
)
def test_a_bad_csv(project, expected, text, message):
    (project / "val.csv").write_text(text)
    with refused(message):
        first_cell(data="val.csv")


def test_parquet(project, expected):
    pa = pytest.importorskip("pyarrow", reason="needs the parquet extra")
    import pyarrow.parquet as pq

    names = sorted(CLASSES)
    records = [
        {"image": {"bytes": (project / p).read_bytes(), "path": None}, "label": names.index(c)}
        for p, c in rows(project)
    ]
    features = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
    (project / "hub/data").mkdir(parents=True)

    def write(name, part):
        table = pa.Table.from_pylist(part).replace_schema_metadata({"huggingface": json.dumps(features)})
        pq.write_table(table, project / "hub/data" / name)

    write("train-00000-of-00001.parquet", records[:5])
    write("validation-00000-of-00002.parquet", records[:25])
    write("validation-00001-of-00002.parquet", records[25:])
    assert figures(first_cell(data="hub", suite=STRONG)) == expected
    write("test-00000-of-00001.parquet", [{**records[0], "label": -1}])
    assert figures(first_cell(data="hub/data/validation-*.parquet", suite=STRONG)) == expected
    with refused("several held-out splits"):
        first_cell(data="hub")
    with refused("is unlabelled: every label is empty or -1"):
        first_cell(data="hub/data/test-00000-of-00001.parquet")


def test_datasets(expected):
    images, labels = tinted()
    for data in (
        ImageFolder("val"),
        ImageFolder("val", transforms.ToTensor()),
        Subset(ImageFolder("val", transforms.PILToTensor()), range(60)),
        TensorDataset(torch.tensor(images).permute(0, 3, 1, 2), torch.tensor(labels)),
        [
            {"image": Image.fromarray(image), "label": CLASSES[label]}
            for image, label in zip(images, labels, strict=True)
        ],
    ):
        assert figures(first_cell(data=data, suite=STRONG)) == expected


@pytest.mark.parametrize("mean", [0.5, 0.001])
def test_a_normalised_dataset_is_refused(expected, mean):
    steps = transforms.Compose([transforms.ToTensor(), transforms.Normalize(mean, 1)])
    with refused(r"ImageFolder\[0\] is normalised .*Take the transform off"):
        first_cell(data=ImageFolder("val", steps))
