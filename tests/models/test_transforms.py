"""The user's own evaluation transform, the size at which images are corrupted, and zero-shot models."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

import robustcheck
from robustcheck import Model
from tests.toys import CLASSES, Pure, first_cell, images_run, refused, tint, tinted, write_folders

NOISY = {"gaussian_noise": [0.3]}


def v1(size=16):
    steps = transforms.Resize(size + 4), transforms.CenterCrop(size), transforms.ToTensor()
    return transforms.Compose([*steps, transforms.Normalize(0.4, 0.2)])


def processor():
    transformers = pytest.importorskip("transformers")
    return transformers.ViTImageProcessor(size={"height": 16, "width": 16})


def albumentations():
    library = pytest.importorskip("albumentations")
    return library.Compose([library.Resize(16, 16), library.Normalize()])


# Each with the way that its users call it.
PIPELINES = {
    v1: lambda steps, image: steps(image),
    lambda: v2.Compose([v2.ToImage(), v2.Resize((16, 18)), v2.ToDtype(torch.float32, scale=True)]): None,
    lambda: timm.data.create_transform(16, crop_pct=0.9, interpolation="bicubic"): None,
    lambda: lambda image: np.asarray(image.resize((16, 16))) / 99: lambda steps, image: (
        torch.tensor(steps(image)).permute(2, 0, 1).float()
    ),
    processor: lambda steps, image: steps(image, return_tensors="pt").pixel_values[0],
    albumentations: lambda steps, image: torch.tensor(steps(image=np.array(image))["image"]).permute(2, 0, 1),
}


def photographs(folder):
    """Of three sizes."""
    for seed, size in enumerate([(30, 40), (44, 32), (36, 36)]):
        for number, (image, label) in enumerate(zip(*tinted(9, size, seed), strict=True)):
            (place := folder / CLASSES[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(place / f"{seed}-{number}.png")
    return folder


def own_loop(cell, folder, finish, before=lambda image: image):
    images = [before(Image.open(folder / each)) for each in cell.image_ids]
    noisy = [robustcheck.corrupt(each, "gaussian_noise", sigma=0.3) for each in images]
    return [Pure()(torch.stack([*map(finish, each)])).detach().numpy() for each in (images, noisy)]


@pytest.mark.parametrize("make", PIPELINES, ids=["v1", "v2", "timm", "function", "hf", "albumentations"])
def test_outputs_equal_those_of_the_users_own_loop(project, make):
    steps, call = make(), PIPELINES[make] or PIPELINES[v1]
    model = Model(Pure(), transform=steps, classes=CLASSES)
    cell = first_cell(
        model, photographs(project / "val"), NOISY, metric="auroc", report="out", report_images=True
    )
    clean, corrupted = own_loop(cell, project / "val", lambda image: call(steps, image))
    assert np.array_equal(cell.clean.outputs, clean)
    assert np.array_equal(cell.outputs, corrupted)
    report = (project / "out/report.md").read_text("utf-8")
    assert (
        "at their own sizes (median 36x36). They were corrupted at that size, before your transform" in report
    )
    again = robustcheck.evaluate(
        [Model(Pure(), transform=make(), classes=CLASSES)], "val", NOISY, metric="auroc", device="cpu"
    )
    (subject,) = again.to_dict()["subjects"]
    is_function = type(steps) is type(v1)
    assert (subject["images_run"], subject["not_cached"]) == (
        (54, "its transform holds code of your own") if is_function else (0, None)
    )


def test_an_edited_transform_meets_no_old_figure(project):
    photographs(project / "val")
    model = Model(Pure(), transform=(steps := v1()), classes=CLASSES)
    cell = first_cell(model, "val", NOISY, report="out")
    steps.transforms[0].size = 17
    assert cell.subject.passes.scorer.model_changed()
    assert images_run(robustcheck.evaluate([model], "val", NOISY, device="cpu").to_dict()) == 54
    with refused("its code or layers have changed"):
        first_cell(model, "val", NOISY, results="out")


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (transforms.Compose([transforms.RandomHorizontalFlip(0.2), v1()]), "as one for training does"),
        (transforms.Resize((16, 16)), "got Image. Does it lack ToTensor"),
        (transforms.Compose([transforms.Resize(16), transforms.ToTensor()]), "which make no batch"),
        (transforms.Normalize(0, 1), "must take one RGB PIL image. It raised TypeError"),
    ],
)
def test_a_transform_that_cannot_serve_is_refused_and_leaves_the_generator(project, steps, message):
    model, state = Model(Pure(), transform=steps, classes=CLASSES), torch.get_rng_state()
    with refused(message):
        first_cell(model, photographs(project / "val"))
    assert torch.equal(state, torch.get_rng_state())


def test_a_transform_takes_the_place_of_the_other_steps():
    with refused("does all its steps. Leave out mean=, input_size="):
        Model(Pure, transform=v1(), mean=0.5, input_size=16)


@pytest.mark.parametrize("size", ["native", 24])
def test_corruption_can_come_before_the_models_resize_and_crop(project, size):
    model = tint(Pure(), resize=20, crop=16, mean=0.4, std=0.2)
    cell = first_cell(model, photographs(project / "val"), NOISY, corrupt_at=size)
    before = transforms.Resize(24, Image.Resampling.BICUBIC) if size == 24 else lambda image: image
    clean, corrupted = own_loop(cell, project / "val", v1(), before)
    assert cell.clean.outputs == pytest.approx(clean, abs=1e-4)
    assert cell.outputs == pytest.approx(corrupted, abs=1e-4)


def test_two_input_sizes_are_compared_where_both_are_corrupted_at_one(project):
    photographs(project / "val")
    for size in ("input", "native"):
        robustcheck.evaluate([tint(input_size=16)], "val", NOISY, corrupt_at=size).save_baseline(
            f"{size}.json"
        )
    larger = tint(input_size=20)
    first_cell(larger, "val", NOISY, corrupt_at="native", baseline="native.json").check_baseline(max_drop=0.5)
    with refused("corrupt both at one size: corrupt_at="):
        first_cell(larger, "val", NOISY, baseline="input.json").check_baseline(max_drop=0.5)


def test_corrupt_takes_one_image():
    images = torch.tensor(tinted(2)[0]).permute(0, 3, 1, 2)
    assert torch.equal(robustcheck.corrupt(images[1], "fog", 3), robustcheck.corrupt(images, "fog", 3)[1])


def test_a_module_that_was_exported_for_one_image_runs():
    exported = torch.export.export(Pure().eval(), (torch.zeros(1, 3, 12, 12),)).module()
    assert first_cell(tint(exported)).clean_accuracy == 1


def test_a_processor_that_does_more_than_resize_and_normalise_is_used_as_it_is(project):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4], depths=[1], id2label=dict(enumerate(CLASSES))
    )
    (net := transformers.ResNetForImageClassification(config).eval()).save_pretrained("net")
    steps = transformers.MobileViTImageProcessor(
        size={"shortest_edge": 20}, crop_size={"height": 16, "width": 16}
    )
    steps.save_pretrained("net")
    cell = first_cell(Model("hf:net"), photographs(project / "val"), NOISY)
    images = [Image.open(project / "val" / each) for each in cell.image_ids]
    expected = net(**steps(images, return_tensors="pt")).logits.detach().numpy()
    assert cell.clean.outputs == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_a_zero_shot_model_gives_its_own_scores_for_the_datas_classes(project, family):
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    words = ["pad", "?", "a", "photo", "of", "dark", *CLASSES]
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: n for n, w in enumerate(words)}, "?"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=splitter, pad_token="pad", model_input_names=["input_ids"]
    )
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    text = sizes | {
        "vocab_size": len(words),
        "max_position_embeddings": 8,
        "eos_token_id": 2,
        "bos_token_id": 1,
        "pad_token_id": 0,
    }
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(
        text_config=text, vision_config=sizes | {"image_size": 12, "patch_size": 4}
    )
    net = getattr(transformers, f"{family}Model")(config).eval()
    steps = transformers.ViTImageProcessor(size={"height": 12, "width": 12})
    for part in (net, tokenizer, steps):
        part.save_pretrained("net")
    write_folders(project / "val", names=["red", "dark_green", "blue"])
    cell = first_cell(Model("hf:net", prompt="a photo of {}"), "val", report="out")
    texts = tokenizer(
        [f"a photo of {name}" for name in ("blue", "dark green", "red")],
        padding="max_length",
        max_length=8,
        return_tensors="pt",
    )
    images = steps([Image.open(project / "val" / each) for each in cell.image_ids], return_tensors="pt")
    assert cell.classes == ["blue", "dark_green", "red"]
    assert cell.clean.outputs == pytest.approx(
        net(**texts, **images).logits_per_image.detach().numpy(), abs=1e-3
    )
    assert first_cell(Model("hf:net", prompt="a photo of {}"), "val", results="out").accuracy == cell.accuracy
    with refused("has no names for its classes"):
        first_cell(Model("hf:net", prompt="a {}"))
