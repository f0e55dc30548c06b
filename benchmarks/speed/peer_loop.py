"""ImageNet-C at severity 3 as one would script it: imagecorruptions-imaug in a two-worker DataLoader.

gate.py runs it. It prints the mean accuracy of the 15 corrupted passes.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2


class Corrupt:
    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, image: Image.Image) -> torch.Tensor:
        from imagecorruptions import corrupt

        pixels = np.array(image) if self.name == "clean" else corrupt(np.array(image), 3, self.name)
        return torch.from_numpy(pixels.astype(np.uint8))


def to_picture(pixels: torch.Tensor) -> Image.Image:
    return Image.fromarray(pixels.numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder")
    parser.add_argument("--checkpoint")
    parser.add_argument("--size", type=int)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--save", type=Path, help="Only write the corrupted images to this folder.")
    parser.add_argument("--load", type=Path, help="Read them from this folder.")
    parser.add_argument("--model-alone", action="store_true", help="Run one ready batch as often.")
    parser.add_argument("--native", action="store_true", help="Corrupt before the resize and crop.")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    layout = torch.channels_last if options.channels_last else torch.contiguous_format
    data = ImageFolder(options.folder)
    if options.checkpoint:
        model = timm.create_model(
            options.model, num_classes=len(data.classes), checkpoint_path=options.checkpoint
        )
        labels = torch.tensor(data.targets)
    else:
        model = timm.create_model(options.model, pretrained=True)
        synsets = timm.data.ImageNetInfo().label_names()
        labels = torch.tensor([synsets.index(name) for name in data.classes])[data.targets]
    model = model.eval().to(device, memory_format=layout)
    config = timm.data.resolve_data_config(model=model)
    framing = (
        [v2.Resize((options.size,) * 2)]
        if options.size
        else timm.data.create_transform(**config).transforms[:2]
    )
    mean, std = (255 * torch.tensor(config[key], device=device)[:, None, None] for key in ("mean", "std"))
    if options.load:
        names = sorted(path.stem for path in options.load.iterdir())
    else:
        from imagecorruptions import get_corruption_names

        names = ["clean", *get_corruption_names()]
    accuracies = []
    for name in names:
        data.transform = v2.Compose([*framing, Corrupt(name)])
        if options.native:
            data.transform = v2.Compose([Corrupt(name), to_picture, *framing, Corrupt("clean")])
        if options.model_alone:
            ready = data[0][0].to(device).expand(options.batch, -1, -1, -1)
            batches = (ready[: len(part)] for part in labels.split(options.batch))
        elif options.load:
            batches = torch.from_numpy(np.load(options.load / f"{name}.npy")).split(options.batch)
        else:
            batches = (images for images, _ in DataLoader(data, options.batch, num_workers=2))
        if options.save:
            np.save(options.save / name, torch.cat(list(batches)).numpy())
            continue
        with torch.no_grad():
            inputs = ((batch.to(device).permute(0, 3, 1, 2) - mean) / std for batch in batches)
            answers = torch.cat([model(each.contiguous(memory_format=layout)).argmax(1) for each in inputs])
        accuracies += [(answers.cpu() == labels).float().mean().item()] if name != "clean" else []
    print(np.mean(accuracies or [0]))


if __name__ == "__main__":
    main()
