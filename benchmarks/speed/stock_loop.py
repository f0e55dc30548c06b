"""Suite `distortions` as one would script it: torchvision transforms, a DataLoader, eager fp32 at batch 32.

With --model-alone the same number of batches go through the model, and nothing is read or corrupted.
"""

import argparse
import io

import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2


def jpeg(quality: int) -> v2.Lambda:
    def compress(image: torch.Tensor) -> torch.Tensor:
        file = io.BytesIO()
        v2.functional.to_pil_image(image).save(file, "JPEG", quality=quality)
        return v2.functional.pil_to_tensor(Image.open(file)) / 255

    return v2.Lambda(compress)


def distortions(severity: int) -> list[v2.Transform]:
    at = severity - 1
    size, degrees, kept = [3, 5, 7, 9, 11][at], [5, 10, 15, 30, 45][at], [0.8, 0.6, 0.4, 0.2, 0.1][at]
    return [
        v2.GaussianNoise(sigma=[0.02, 0.05, 0.1, 0.2, 0.3][at]),
        v2.GaussianBlur(size, 0.15 * size + 0.35),
        v2.RandomRotation((degrees, degrees), v2.InterpolationMode.BILINEAR),
        v2.ColorJitter(brightness=(kept, kept)),
        jpeg([70, 50, 30, 20, 10][at]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "folder", "severities"):
        parser.add_argument(name)
    parser.add_argument("--model-alone", action="store_true")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = timm.create_model(options.model, pretrained=True).eval().to(device)
    config = timm.data.resolve_data_config(model=model)
    *prepare, normalise = timm.data.create_transform(**config).transforms
    steps = [v2.Identity(), *(d for s in options.severities.split(",") for d in distortions(int(s)))]
    synsets = {synset: label for label, synset in enumerate(timm.data.ImageNetInfo().label_names())}
    data = ImageFolder(options.folder)
    labels = torch.tensor([synsets[name] for name in data.classes])
    ready = torch.randn(32, *config["input_size"], device=device)
    for step in steps:
        data.transform = v2.Compose([*prepare, step, normalise])
        if options.model_alone:
            batches = [(ready[: len(part)], part) for part in torch.tensor(data.targets).split(32)]
        else:
            batches = DataLoader(data, batch_size=32, num_workers=2)
        with torch.no_grad():
            hits = sum((model(x.to(device)).argmax(1).cpu() == labels[y]).sum() for x, y in batches)
        print(step, hits / len(data))


if __name__ == "__main__":
    main()
