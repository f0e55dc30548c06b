"""The networks that a recipe can name: timm's, and the ResNet-18 that CIFAR papers use."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from robustcheck.data.decoding import Size
from robustcheck.models.loading import create_timm, size_option
from robustcheck.training.recipe import CIFAR_RESNET


def build(recipe: Mapping[str, Any], classes: int, size: Size | None, pretrained: bool = False) -> nn.Module:
    """`recipe` is its record, which an older release may have written."""
    name = recipe["architecture"]
    if name == CIFAR_RESNET:
        return cifar_resnet18(classes, recipe["width"])
    return create_timm(name, pretrained=pretrained, num_classes=classes, **size_option(name, size))


def cifar_resnet18(classes: int, width: float = 1) -> nn.Module:
    """A 3×3 stem at stride 1 and no max-pool, so that a 32×32 image ends as a 4×4 map."""
    from torchvision.models.resnet import BasicBlock

    channels = round(64 * width)
    layers: list[nn.Module] = [
        nn.Conv2d(3, channels, 3, 1, 1, bias=False),
        nn.BatchNorm2d(channels),
        nn.ReLU(True),
    ]
    layers += [BasicBlock(channels, channels), BasicBlock(channels, channels)]
    for _ in range(3):
        shortcut = nn.Sequential(
            nn.Conv2d(channels, 2 * channels, 1, 2, bias=False), nn.BatchNorm2d(2 * channels)
        )
        layers += [BasicBlock(channels, 2 * channels, 2, shortcut), BasicBlock(2 * channels, 2 * channels)]
        channels *= 2
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))
