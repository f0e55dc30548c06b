"""Time the CIFAR ResNet-18's training beside a stock torchvision loop on the same recipe.

    python benchmarks/speed/training.py FOLDER [--images N] [--epochs N] [--width 0.25]

FOLDER holds class folders of 32×32 images. Both run in this process, after its imports. The stock loop gets
its images from memory, as torchvision's CIFAR10 gives them. Our time includes decoding and the checkpoint.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tabulate import tabulate
from torch.utils.data import DataLoader
from torchvision import transforms

from robustcheck.data.folders import read_folder
from robustcheck.models.devices import choose_device
from robustcheck.settings import Settings
from robustcheck.training.architectures import cifar_resnet18
from robustcheck.training.recipe import Recipe, find_recipe
from robustcheck.training.zoo import Zoo


class Images(torch.utils.data.Dataset):
    def __init__(self, images: np.ndarray, labels: np.ndarray, recipe: Recipe) -> None:
        self.images, self.labels = images, labels
        steps = [
            transforms.RandomCrop(32, recipe.crop),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
        ]
        self.transform = transforms.Compose([*steps, transforms.Normalize(recipe.mean, recipe.std)])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, at: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.fromarray(self.images[at])), self.labels[at]


def stock(data: Images, recipe: Recipe, device: torch.device) -> float:
    """Gives the last epoch's mean loss."""
    module = cifar_resnet18(10, recipe.width).to(device)
    optimizer = torch.optim.SGD(
        module.parameters(), recipe.learning_rate, recipe.momentum, weight_decay=recipe.weight_decay
    )
    for _ in range(recipe.epochs):
        losses = []
        for images, labels in DataLoader(data, recipe.batch_size, shuffle=True, num_workers=2):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(module(images.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return float(np.mean(losses))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=2560)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--width", type=float, default=1.0)
    options = parser.parse_args()
    data, device = read_folder(options.folder, "images").sample(0, options.images), choose_device("auto")
    images = np.array([data.image(at) for at in range(len(data))])
    changes = {
        "data": "images.npz",
        "epochs": options.epochs,
        "width": options.width,
        "validation": 0,
        "keep": "last",
    }
    recipe = find_recipe("cifar10-scratch", Path.cwd()).model_copy(update=changes)
    with tempfile.TemporaryDirectory() as name:
        np.savez(Path(name, "images.npz"), images=images, labels=data.labels)
        zoo = Zoo(Settings(Path(name)))
        contenders = {
            "stock loop": lambda: stock(Images(images, data.labels, recipe), recipe, device),
            "robustcheck": lambda: zoo.load_or_train("it", "it", recipe, device).training["curves"]["loss"][
                -1
            ],
        }
        rows = []
        for contender, train in contenders.items():
            started, loss = time.perf_counter(), train()
            speed = len(data) * options.epochs / (time.perf_counter() - started)
            rows.append([contender, speed, speed / (rows[0][1] if rows else speed), loss])
    print(tabulate(rows, ["", "Images a second", "Times the stock loop", "Last loss"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
