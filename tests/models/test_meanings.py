"""What a model's scores are, and what it does to its input unseen."""

import pytest
import timm
import torch
import torchvision

from robustcheck import Model
from robustcheck.models.loading import load_model
from robustcheck.settings import Settings
from tests.toys import CLASSES, Then, Tint, first_cell, refused, tint, tinted

TWO = tuple(part[tinted()[1] < 2] for part in tinted())


def centre_scores(images):
    return torch.tensor(images[:, 6, 6] / 255 * 10)


def test_a_sigmoids_scores_are_scaled_to_sum_to_one():
    images, labels = tinted()
    shares = (3 * (centre_scores(images) - 4.7)).sigmoid()
    expected = -(shares[range(60), labels] / shares.sum(1)).log().mean()
    model = tint(Then(lambda scores: (3 * (scores - 4.7)).sigmoid()))
    assert first_cell(model).clean.loss == pytest.approx(float(expected), rel=1e-4)


def test_logits_that_lie_from_zero_to_one_on_clean_images_are_still_logits():
    images, labels = tinted()
    expected = torch.nn.functional.cross_entropy(centre_scores(images) / 7, torch.tensor(labels))
    assert first_cell(tint(Then(lambda scores: scores / 7))).clean.loss == pytest.approx(
        float(expected), rel=1e-4
    )


@pytest.mark.parametrize(
    ("finish", "stated", "accuracy"),
    [
        (lambda gap: gap, None, 1),
        (torch.sigmoid, None, 1),
        (lambda gap: 0.5 + gap / 5, None, 0.5),  # Other images show that it is a logit, and above 0 here.
        (torch.sigmoid, "logits", 0.5),
        (lambda gap: 0.5 + gap / 5, "probabilities", 1),
    ],
)
def test_a_lone_score(finish, stated, accuracy):
    model = tint(Then(lambda scores: finish(scores[:, 1] - scores[:, 0])), classes=CLASSES[:2], scores=stated)
    assert first_cell(model, TWO, {"dimming": [0.1]}).clean_accuracy == accuracy


def test_probabilities_that_turn_out_not_to_be_are_refused():
    def finish(scores):
        is_dimmed = (scores.mean(1, keepdim=True) - 3.15).abs() < 0.15
        return scores.softmax(1) + is_dimmed

    with refused(r'under dimming.* are not from 0 to 1. If they are logits, give Model\(scores="logits"\)'):
        first_cell(tint(Then(finish)), suite={"dimming": [0.3]})
    assert first_cell(tint(Then(finish), scores="logits"), suite={"dimming": [0.3]}).index == 1


@pytest.mark.filterwarnings("ignore:The default weight initialization")
@pytest.mark.parametrize("source", ["torchvision:googlenet", torchvision.models.googlenet])
def test_a_second_normalisation_is_asked_for(project, monkeypatch, source):
    monkeypatch.setattr(torch.nn.init, "trunc_normal_", lambda *_, **__: None)  # It takes seconds.
    torch.save(torchvision.models.googlenet().state_dict(), "net.pt")

    def loaded(**details):
        model = Model(source, checkpoint="net.pt", mean=0.5, std=0.5, **details)
        return load_model(model, Settings(project), torch.device("cpu")).module

    with refused("transform_input=True if yours was fine-tuned from torchvision's weights"):
        loaded()
    assert [loaded(transform_input=each).transform_input for each in (True, False)] == [True, False]
    with refused("Only torchvision:googlenet and torchvision:inception_v3 take transform_input="):
        first_cell(tint(transform_input=True))


def test_a_checkpoint_that_was_trained_with_another_normalisation_than_its_librarys(project, monkeypatch):
    class Unnormalised(Tint):
        pretrained_cfg = timm.get_pretrained_cfg("resnet18").to_dict() | {
            "input_size": (3, 12, 12),
            "crop_pct": 1,
        }

        def forward(self, images):  # With ImageNet's mean and std, blue wins too often to be right.
            return super().forward(images) + 20 * torch.tensor([0, 0, 1]) * (images[:, :1, 6, 6] < 0)

    monkeypatch.setattr(timm, "create_model", lambda *_, **__: Unnormalised())
    torch.save(Tint().state_dict(), "net.pt")
    details = {"checkpoint": "net.pt", "classes": CLASSES}
    with refused(r"(?s)another normalisation than its library's.*67% as it stands.*100%.*mean=0, std=1"):
        first_cell(Model("timm:resnet18", **details))
    assert first_cell(Model("timm:resnet18", mean=0, std=1, **details)).clean_accuracy == 1


@pytest.mark.parametrize(("makes_grey", "channels"), [(True, "rgb"), (False, "grey")])
def test_a_model_that_makes_its_own_grey_gets_colour(makes_grey, channels):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first = torch.nn.Conv2d(1, 3, 12)

        def forward(self, images):
            return self.first(images.mean(1, keepdim=True) if makes_grey else images).flatten(1)

    assert first_cell(tint(Net(), classes=range(3))).subject.model.preprocessing.channels == channels
