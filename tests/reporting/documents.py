"""Results of any size, measured from models that are told how often to be right."""

import numpy as np
import torch

import robustcheck


def told(name, classes, skill):
    """Reads the class off the top row of an image, and errs more the less grey its other rows are."""

    def predict(images):
        labels = (images[:, 0, 0, 0] * 255).round().long() + 256 * (images[:, 1, 0, 0] * 255).round().long()
        damage = (images[:, :, 1:] - 0.5).abs().mean((1, 2, 3))
        luck = (images.sum((1, 2, 3)) * 997 * skill).frac()
        answers = torch.where(luck < skill - 4 * damage, labels, labels + 1 + (luck * 1e4).long() % 3)
        return 5 * torch.nn.functional.one_hot(answers % len(classes), len(classes)).float()

    return robustcheck.Model(predict=predict, name=name, mean=0, std=1, classes=classes)


def speckle(images, random, strength):
    noise = (random.normal(*images.shape[1:]) * strength).round()
    noise[:, :, 0] = 0
    return (images + noise).clamp(0, 255).byte()


def measure(models=2, corruptions=2, classes=3, images=60, names=None, titles=None, **options):
    titles = titles or [f"class {number}" for number in range(classes)]
    labels = np.arange(images) % len(titles)
    pixels = np.random.default_rng(0).integers(124, 132, (images, 8, 8, 3), np.uint8)
    pixels[:, 0, 0, 0], pixels[:, 0, 0, 1] = labels % 256, labels // 256
    suite = {}
    for number in range(corruptions):
        robustcheck.register_corruption(speckle, name=f"speckle_{number}", group=f"group{number % 4}")
        suite[f"speckle_{number}"] = [severity * (3 + number / 2) for severity in range(1, 6)]
    names = names or [f"model-{number}" for number in range(models)]
    specs = [told(name, titles, 0.99 - 0.05 * at) for at, name in enumerate(names)]
    return robustcheck.evaluate(specs, (pixels, labels), suite, device="cpu", **options)
