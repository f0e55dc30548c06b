import shutil

import pytest
import torch

from tests.toys import Then, first_cell, refused, tint, tinted, write_folders


def wide(outputs, width):
    """Tint, with red, green and blue at `outputs` among `width` scores."""
    return Then(lambda s: s.new_zeros(len(s), width).index_copy(1, torch.tensor(outputs).to(s.device), s))


def test_folders_map_by_name_whatever_their_case(project):
    cell = first_cell(data=write_folders(project, names=["RED", "Green ", "blue"]))
    assert cell.accuracy_by_class == {"RED": 1, "Green ": 1, "blue": 1}


def test_a_missing_class_shifts_nothing(project):
    shutil.rmtree(write_folders(project) / "blue")
    assert first_cell(data=project).clean_accuracy == 1
    with refused(r"has 2 classes \(green, red\), but tint gives 3 scores"):
        first_cell(tint(classes=None), project)


def test_without_names_sorted_order_holds_and_an_empty_folder_keeps_its_place(project):
    (write_folders(project, names=["a", "c", "d"]) / "b").mkdir()
    assert first_cell(tint(wide([0, 2, 3], 4), classes=None), project).clean_accuracy == 1


def test_a_numbered_folder_means_that_class(project):
    write_folders(project, names=["2", "010", "11"])
    assert first_cell(tint(wide([2, 10, 11], 12), classes=None), project).clean_accuracy == 1
    as_text = sorted(map(str, range(12)))  # the order that torchvision's ImageFolder trains in
    assert first_cell(tint(wide([4, 2, 3], 12), classes=as_text), project).clean_accuracy == 1
    with refused("has class 11, but tint gives 11 scores"):
        first_cell(tint(wide([2, 9, 10], 11), classes=None), project)


def test_some_of_imagenets_synsets(project):
    write_folders(project, names=["n03126707", "n01440764", "n02012849"])
    cell = first_cell(tint(wide([517, 0, 134], 1000), classes=None), project)
    assert cell.clean_accuracy == 1
    assert cell.confusion_matrix.shape == (1000, 1000)


def test_an_unknown_class_is_named(project):
    with refused("Unknown class for tint: 'gren'. Did you mean 'green'"):
        first_cell(data=write_folders(project, names=["red", "gren", "blue"]))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (tint(wide([0, 1, 2], 4)), "gives 4 scores an image, but has 3 classes"),
        (tint(Then(lambda s: s[:, :2]), classes=None), "has class 2, but tint gives 2 scores"),
    ],
)
def test_a_width_that_does_not_fit(model, message):
    with refused(message):
        first_cell(model)


def test_absent_classes_compete_unless_masked(project):
    model = tint(Then(lambda s: torch.cat([s, s[:, :1] * 0 + 99], 1)), classes=None)
    assert first_cell(model, tinted()).clean_accuracy == 0
    assert first_cell(model, tinted(), mask_absent_classes=True, report="out").clean_accuracy == 1
    assert "Masked" in (project / "out/report.md").read_text("utf-8")


@pytest.mark.parametrize("names", [["A", "a", "b"], ["A", "A-", "b"], ["-1", "1", "b"]])
def test_labels_that_look_alike_stay_apart(names):
    images, labels = tinted()
    data = images, [names[label] for label in labels]
    assert first_cell(tint(classes=names), data).accuracy_by_class == dict.fromkeys(names, 1)


def test_spellings_of_one_class_merge_when_the_model_has_no_names():
    images, labels = tinted()
    names = ["aA"[at % 2] if label == 0 else "abc"[label] for at, label in enumerate(labels)]
    assert first_cell(tint(classes=None), (images, names)).clean_accuracy == 1


def test_a_list_of_images_of_several_sizes():
    images, labels = tinted()
    data = [image[: 10 + at % 3] for at, image in enumerate(images)], labels
    assert first_cell(tint(input_size=8), data).clean_accuracy == 1
