"""Small archives in the published layouts. At severity s, a fifth of the images times s are spoilt."""

import shutil

import numpy as np
import pytest
from PIL import Image

import robustcheck
from tests.toys import CLASSES, Tint, refused, tint, tinted, write_folders

ACCURACIES = [0.8, 0.6, 0.4, 0.2, 0]


def spoilt(images, severity):
    return np.concatenate([np.roll(images[: 12 * severity], 1, axis=3), images[12 * severity :]])


def evaluate(data, model=None, **options):
    return robustcheck.evaluate(
        [model or tint()], data, **{"archive": "C", "corruptions": ["fog"], **options}
    )


@pytest.fixture
def cifar(project):
    images, labels = tinted(size=(32, 32))
    (project / "C").mkdir()
    np.save("C/fog.npy", np.concatenate([spoilt(images, severity) for severity in range(1, 6)]))
    np.save("C/labels.npy", np.tile(labels, 5).astype(np.uint8))
    return images, labels


@pytest.fixture
def imagenet(project):
    images, labels = tinted(size=(28, 28))
    for severity in range(1, 6):
        for number, (image, label) in enumerate(zip(spoilt(images, severity), labels, strict=True)):
            path = project / f"C/weather/fog/{severity}/{CLASSES[label]}/{number:03}.JPEG"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path, quality=85)
    return write_folders(project / "val", *tinted(size=(50, 70)))


def test_cifar_rows_are_paired_with_their_clean_images(cifar, project):
    for data in (cifar, write_folders(project / "val", *cifar)):
        cells = evaluate(data).cells
        assert [cell.accuracy for cell in cells] == ACCURACIES
        assert (cells[0].suite, cells[0].clean_accuracy) == ("cifar-c archive", 1)
    results = evaluate("val", limit=21).to_dict()
    expected = ["01"[int(name[-7:-4]) >= 24] for name in results["subjects"][0]["image_ids"]]
    assert results["cells"][1]["correct"] == "".join(expected)


def test_cifar_data_in_another_order_or_size_is_refused(cifar):
    order = np.random.default_rng(0).permutation(60)
    with refused("not the test set that .* was made from"):
        evaluate((cifar[0][order], cifar[1][order]))
    with refused(r"archive's images are \(32, 32\)"):
        evaluate(tinted())


def test_a_cut_off_cifar_file_is_refused(cifar, project):
    (project / "C/fog.npy").write_bytes((project / "C/fog.npy").read_bytes()[:5000])
    with refused("Cannot read .*fog.npy"):
        evaluate(cifar)


def test_imagenet_files_are_neither_resized_nor_cropped_again(imagenet, project):
    module = Tint()
    cells = evaluate(imagenet, tint(module, resize=40, crop=28)).cells
    assert [cell.accuracy for cell in cells] == ACCURACIES
    assert cells[0].suite == "imagenet-c archive"
    stored = {np.asarray(Image.open(path)).tobytes() for path in project.glob("C/weather/fog/1/*/*")}
    seen = (module.batches[1] * 255).round().byte().permute(0, 2, 3, 1).numpy()
    assert {image.tobytes() for image in seen} == stored


def test_what_an_archive_lacks_is_an_error(imagenet, project):
    with refused("has no .*gaussian_noise/1"):
        evaluate(imagenet, corruptions=None)
    with refused("an archive of suite imagenet-c, got suite='cifar-c'"):
        evaluate(imagenet, suite="cifar-c")
    with refused("not an unpacked archive"):
        evaluate(imagenet, archive="val")
    shutil.rmtree(project / "C/weather/fog/3/red")
    with refused("fog/3 lacks 20 of the images"):
        evaluate(imagenet)


def test_an_archive_and_generated_corruptions_stay_apart(gate):
    images, labels = tinted()
    (gate.path / "C").mkdir()
    np.save(gate.path / "C/fog.npy", np.tile(spoilt(images, 5), (5, 1, 1, 1)))
    np.save(gate.path / "C/labels.npy", np.tile(labels, 5))
    body = """
        def test_made(robustness): pass
        @pytest.mark.robustcheck(archive="C")
        def test_read(robustness): pass
    """
    gate.write(body, suite="'cifar-c'", corruptions="['fog']", severities="[1]").run().assert_outcomes(
        passed=2
    )
    assert [(c["suite"], c["accuracy"]) for c in gate.results["cells"]] == [
        ("cifar-c", 1),
        ("cifar-c archive", 0),
    ]
