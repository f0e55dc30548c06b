"""What is inferred about labels and pixels is shown to be right, or asked for."""

import ast
import re
import shlex
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.datasets import ImageFolder

import robustcheck
from robustcheck import Model
from robustcheck.cli import main
from tests.toys import CLASSES, Then, Tint, first_cell, refused, tint, tinted, write_folders

MILD = {"gaussian_noise": [0.001]}
TEXT_ORDER = sorted(range(12), key=str)


class Reader(torch.nn.Module):
    """Reads the class from the red level. Its output k is the class `order[k]`."""

    def __init__(self, order=tuple(range(12))):
        super().__init__()
        self.register_buffer("levels", 20.0 * torch.tensor(order) + 10)

    def forward(self, images):
        return -(255 * images[:, 0].mean((1, 2))[:, None] - self.levels).abs()


class Swapped(Reader):
    def __init__(self):
        super().__init__([1, 0, *range(2, 12)])


def reader(order=tuple(range(12)), **details):
    return Model(Reader(order), mean=0, std=1, **details)


def levelled(classes=12, each=8):
    labels = np.arange(classes * each) % classes
    images = np.random.default_rng(0).integers(0, 256, (len(labels), 8, 8, 3), np.uint8)
    images[..., 0] = 20 * labels[:, None, None] + 10
    return images, labels


def pasted(error):
    return ast.literal_eval(re.search(r"classes=(\[.*\])", str(error.value))[1])


def numbered(project, **options):
    return write_folders(project / "val", *levelled(**options), names=[*map(str, range(12))])


@pytest.mark.parametrize("form", ["folder", "arrays", "ImageFolder"])
@pytest.mark.parametrize(
    "order", [list(range(12)), TEXT_ORDER, [0, 1, 2, 5, 4, 3, *range(6, 12)]], ids=["number", "text", "swap"]
)
def test_an_inferred_order_is_right_or_stops_with_the_list_that_makes_it_so(project, form, order):
    data = {"folder": numbered(project), "arrays": levelled(), "ImageFolder": ImageFolder(project / "val")}[
        form
    ]
    classes = None
    if order != (TEXT_ORDER if form == "ImageFolder" else sorted(order)):
        with refused("in another order than was assumed") as error:
            first_cell(reader(order), data, MILD)
        assert (classes := pasted(error)) == [*map(str, order)]
    assert first_cell(reader(order, classes=classes), data, MILD).clean_accuracy == 1


def test_it_is_checked_on_a_run_from_the_cache_too(project):
    folder = numbered(project)
    stated = reader(TEXT_ORDER, classes=range(12))
    assert first_cell(stated, folder, MILD).clean_accuracy == pytest.approx(2 / 12)
    for _ in range(2):
        with refused("Clean accuracy is 17% as it stands. Accuracy is 100%"):
            first_cell(reader(TEXT_ORDER), folder, MILD)


def test_a_loaders_order_shows_with_one_image_of_each_class(project):
    with refused("another order") as error:
        first_cell(reader(TEXT_ORDER), numbered(project, each=1), MILD)
    assert pasted(error) == [*map(str, TEXT_ORDER)]


def test_a_class_that_the_model_has_lost_is_no_other_order():
    assert first_cell(reader([*range(11), 99]), levelled(), MILD).clean_accuracy == pytest.approx(11 / 12)


def test_the_command_gives_the_list_as_its_own_option(project, capsys):
    numbered(project)
    command = ["run", f"--model={__name__}:Swapped", "--mean=0", "--std=1", "--data=val", "--min-index=0.5"]
    command += ["--corruptions=jpeg_compression", "--severities=1"]
    assert main(command) == 2
    option = re.search(r"--classes \S+", capsys.readouterr().err)[0]
    assert (option, main([*command, *shlex.split(option)])) == ("--classes 1,0,2,3,4,5,6,7,8,9,10,11", 0)


def test_a_mistyped_label_that_shifts_the_others_is_named(project):
    names = ["ant", "bee", "cat", "dog", "eel", "fox"]
    images, labels = levelled(6)
    paths = sorted(
        write_folders(project / "val", images[labels != 1], labels[labels != 1], names).glob("*/*")
    )
    rows = "".join(f"{path},{path.parent.name}\n" for path in paths).replace(",fox", ",fxo", 1)
    (project / "val.csv").write_text(f"path,label\n{rows}")
    with refused("(?s)another order.*'fxo'"):
        first_cell(reader(range(6)), "val.csv", MILD)


@pytest.mark.parametrize("top", [12, 11])
def test_numbers_are_names_where_the_models_classes_are_numbers(top):
    images, labels = levelled(top)
    assert first_cell(reader(classes=range(1, 13)), (images, labels + 1), MILD).clean_accuracy == 1
    assert first_cell(reader(classes=range(1, 13)), (images, labels), MILD).clean_accuracy == 1


@pytest.mark.parametrize("classes", [None, CLASSES])
@pytest.mark.parametrize("kept", [CLASSES, ["red", "blue"]])
def test_a_data_sets_own_numbering_holds(project, classes, kept):
    class Numbered(ImageFolder):
        def find_classes(self, directory):
            return sorted(kept), {name: CLASSES.index(name) for name in kept}

    data = Numbered(write_folders(project / "val"))
    for each in (data, torch.utils.data.Subset(data, range(0, len(data), 2))):
        assert first_cell(tint(classes=classes), each).clean_accuracy == 1


def test_an_image_folder_is_decoded_by_its_own_loader(project):
    images, labels = tinted()
    folder = write_folders(project / "val", 255 - images, labels)
    data = ImageFolder(folder, loader=lambda path: Image.open(path).point(lambda level: 255 - level))
    assert first_cell(data=data).loss != first_cell(data=ImageFolder(folder)).loss
    assert first_cell(data=data).clean.loss == pytest.approx(first_cell().clean.loss)


def test_torchvisions_loader_does_not_turn_a_photograph(project):
    (exif := Image.Exif())[0x0112] = 3  # upside down
    for path in write_folders(project / "val").glob("*/*"):
        Image.open(path).save(path, exif=exif)
    plain, turned = (first_cell(tint(Then(lambda s: s)), data) for data in (ImageFolder("val"), "val"))
    assert plain.clean.loss == pytest.approx(first_cell().clean.loss)
    assert turned.clean.loss != pytest.approx(plain.clean.loss)


def deep(project, bits, suffix="png"):
    """Grey images of the classes 0 to 11, in 16-bit files."""
    for number, label in enumerate(levelled()[1]):
        pixels = np.full((8, 8), (20 * label + 10) << (bits - 8), np.uint16)
        pixels[0, 0] += number % 2 ** (bits - 8)
        (project / f"val/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(project / f"val/{label}/{number}.{suffix}")
    return "val"


@pytest.mark.parametrize(("bits", "suffix"), [(10, "png"), (12, "tif"), (14, "png")])
def test_a_depth_that_the_images_do_not_show_is_asked_for(project, bits, suffix):
    with refused(rf"bit depth is unknown.*Model\(bit_depth={bits}\)"):
        first_cell(reader(), deep(project, bits, suffix), MILD)
    assert first_cell(reader(bit_depth=bits), "val", MILD).clean_accuracy == 1
    assert first_cell(reader(bit_depth=16, classes=range(12)), "val", MILD).clean_accuracy < 0.2
    with refused(f"beyond {bits - 1} bits"):
        first_cell(reader(bit_depth=bits - 1), "val", MILD)
    with refused("bit depth is unknown. Scale them to 8 bits in the Dataset"):
        first_cell(reader(), ImageFolder("val", loader=Image.open), MILD)


def test_images_that_use_all_sixteen_bits_show_it_but_a_hot_pixel_does_not(project):
    assert first_cell(reader(), deep(project, 16), MILD).clean_accuracy == 1
    for path in (project / deep(project, 12)).glob("*/*"):
        (image := Image.open(path)).putpixel((1, 1), 65535)
        image.save(path)
    with refused("bit depth is unknown"):
        first_cell(reader(), "val", MILD)


def test_sixteen_bit_colour_is_held_to_the_same(project):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    def save(shift):
        for number, (image, label) in enumerate(zip(*tinted(), strict=True)):
            rows = b"".join(b"\0" + (row.astype(int) << shift).astype(">u2").tobytes() for row in image)
            header = chunk(b"IHDR", struct.pack(">IIBBBBB", 12, 12, 16, 2, 0, 0, 0))
            content = (
                b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
            )
            (project / "val" / CLASSES[label] / f"{number:03}.png").write_bytes(content)

    write_folders(project / "val")
    save(8)
    assert first_cell(data="val").loss == pytest.approx(first_cell().loss)
    save(4)
    with refused("bit depth is unknown"):
        first_cell(data="val")


@pytest.mark.parametrize("size", [(12, 12), (10, 14), (24, 24), (50, 40)])
@pytest.mark.parametrize(("details", "resize"), [({"resize": 30, "input_size": 24}, 30), ({"crop": 24}, 24)])
def test_a_stated_resize_and_crop_hold_at_any_size(size, details, resize):
    module, (images, labels) = Tint(), tinted(1, size)
    first_cell(tint(module, **details), (images, labels))
    steps = transforms.Compose(
        [transforms.Resize(resize), transforms.CenterCrop(24), transforms.PILToTensor()]
    )
    assert (255 * module.batches[0][0] - steps(Image.fromarray(images[0]))).abs().max() < 1.1


@pytest.mark.parametrize("name", ["000", "odd", "zzz"])
@pytest.mark.parametrize("size", [(13, 12), (9, 7)])
def test_a_few_odd_images_leave_the_working_size(project, name, size):
    Image.new("RGB", size, "red").save(write_folders(project / "val") / f"red/{name}.png")
    cell = first_cell(tint(input_size=96), "val", None, corruptions=["contrast"], severities=[1])
    assert (cell.subject.working_size, cell.suite, cell.clean_accuracy) == ((12, 12), "cifar-c", 1)


def test_a_photograph_among_thumbnails_is_named_and_many_are_framed(project):
    Image.new("RGB", (200, 100), "red").save(write_folders(project / "val") / "red/large.png")
    with refused(r"are 12×12.*Resize or remove: red/large.png \(200×100\)"):
        first_cell(tint(input_size=96), "val")
    write_folders(project / "val", *tinted(12, (100, 120)))
    assert first_cell(tint(input_size=96), "val").subject.working_size == (96, 96)


@pytest.mark.parametrize(
    "link", ["val/green", "val/red/more", "val/red/lost.png", "located/test", "model_zoo"]
)
def test_a_link_that_leads_nowhere_is_named(project, link):
    write_folders(project / "val", *(part[::3] for part in tinted()))
    write_folders(project / "located/val")
    (project / link).symlink_to(project / "unmounted")
    model, data = "zoo:digits-resnet18" if link == "model_zoo" else tint(), link.partition("/")[0]
    with refused(link.rpartition("/")[2]):
        robustcheck.evaluate(
            [model], data.replace("model_zoo", "val"), MILD, data_paths={"located": "located"}
        )
