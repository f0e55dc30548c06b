"""Whether a device computes what the CPU does.

The images and the network are our own. A user's model may round coarsely, keep state or run only on a GPU,
so a difference in its scores would say nothing about the device.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

import torch
from torch import Tensor, nn

from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.synthetic import synthetic_images
from robustcheck.errors import RobustcheckError, listing
from robustcheck.models.devices import computing_in, true_fp32
from robustcheck.seeding import seeded
from robustcheck.wording import option

CPU = torch.device("cpu")
# Rounding moves a value by one grey level, or by more for the rare one that meets a threshold.
PIXELS_LIMIT = 0.01
# Of the largest value. Even TF32 stays ten times under this.
SCORES_LIMIT = 0.02
# Between them: random bits, tables, filters, sampling, sums, and copies to the host and back.
_FEW = {
    "gaussian_noise": 0.1,
    "gaussian_blur": 1.0,
    "rotation": 15,
    "contrast": 0.4,
    "jpeg_compression": 50,
}


def pixels_apart(images: Tensor, truth: Tensor) -> float:
    """The share of values that differ by more than one grey level."""
    return float(((images.cpu().int() - truth.int()).abs() > 1).float().mean())


def values_apart(values: Tensor, truth: Tensor) -> float:
    """The largest difference, as a share of the largest value. NaN counts as infinite."""
    return float(((values.cpu() - truth).abs().max() / truth.abs().max()).nan_to_num(torch.inf, torch.inf))


def trial_network() -> nn.Module:
    """A small one, the same each time, with the layers that classifiers are made of."""
    with CPU, seeded(CPU, 0):
        network = nn.Sequential(
            nn.Conv2d(3, 32, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.Conv2d(32, 32, 3, padding=1, groups=32, bias=False),
            nn.SiLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(32, 64, 3, padding=1, bias=False),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(64, 16, bias=False),
        )
    return network.float().eval()


def scores_apart(device: torch.device, images: Tensor) -> float:
    network, inputs = trial_network(), images.float() / 128 - 1

    def scores(place: torch.device) -> Tensor:
        with true_fp32(place), computing_in(place, "fp32"):
            there = copy.deepcopy(network).to(place)
            found: Tensor = there(inputs.to(place).contiguous(memory_format=torch.channels_last))
            return found

    return values_apart(scores(device), scores(CPU))


def _corruption_apart(treatment: Treatment, device: torch.device, images: Tensor) -> float:
    with computing_in(device, "fp32"), computing_in(CPU, "fp32"):
        return pixels_apart(treatment.apply(images.to(device), 0), treatment.apply(images, 0))


@cache
def _faults(device: torch.device) -> list[str]:
    images, faults = torch.from_numpy(synthetic_images((32, 32))), []
    checks: dict[str, tuple[Callable[[torch.device, Tensor], float], float]] = {
        name: (partial(_corruption_apart, Treatment.of(name, strength)), PIXELS_LIMIT)
        for name, strength in _FEW.items()
    }
    for name, (apart, limit) in (checks | {"a small network's scores": (scores_apart, SCORES_LIMIT)}).items():
        # Only a wrong answer is silent. A missing operation or full memory stops a run that it concerns.
        with suppress(RuntimeError, TypeError):
            if (gap := apart(device, images)) > limit:
                faults.append(f"{name} ({gap:.0%} off)" if gap < torch.inf else f"{name} (not finite)")
    return faults


def require_sound(device: torch.device) -> None:
    """The comparison is made once for each device in a process."""
    if device != CPU and (faults := _faults(device)):
        raise RobustcheckError(
            t"The device {device} does not compute what the CPU does: {listing(faults)}. No figure from it "
            t"can be trusted. Pass {option('device', 'cpu')}, and run `robustcheck doctor --device {device}` "
            t"to see more. Another driver or build of torch may cure it."
        )
