"""Mean corruption error (Hendrycks and Dietterich, ICLR 2019), in percent of a reference model's."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Protocol

from robustcheck.errors import RobustcheckError

ALEXNET = "AlexNet (published)"
# Its errors on all of ImageNet and ImageNet-C, by severity, as those authors give them.
ALEXNET_CLEAN_ERROR = 0.435
ALEXNET_ERRORS = {
    "gaussian_noise": (0.69528, 0.82542, 0.93554, 0.98138, 0.99452),
    "shot_noise": (0.71224, 0.85108, 0.93574, 0.98182, 0.99146),
    "impulse_noise": (0.78374, 0.89808, 0.94870, 0.98720, 0.99548),
    "defocus_blur": (0.65624, 0.73202, 0.85036, 0.91364, 0.94714),
    "glass_blur": (0.64308, 0.75054, 0.88806, 0.91622, 0.93344),
    "motion_blur": (0.58430, 0.70048, 0.82108, 0.89750, 0.92638),
    "zoom_blur": (0.70008, 0.76992, 0.80784, 0.84198, 0.87198),
    "snow": (0.71726, 0.88392, 0.86468, 0.91870, 0.94952),
    "frost": (0.61390, 0.79734, 0.88790, 0.89942, 0.93430),
    "fog": (0.67474, 0.76050, 0.84378, 0.87260, 0.94500),
    "brightness": (0.45140, 0.48502, 0.54048, 0.62166, 0.72440),
    "contrast": (0.64548, 0.76150, 0.88874, 0.97760, 0.99270),
    "elastic_transform": (0.52596, 0.70116, 0.55686, 0.64076, 0.80554),
    "pixelate": (0.52218, 0.54620, 0.73728, 0.87092, 0.91262),
    "jpeg_compression": (0.51002, 0.54718, 0.57294, 0.65458, 0.74778),
    "speckle_noise": (0.66192, 0.74440, 0.90246, 0.94548, 0.97268),
    "gaussian_blur": (0.54732, 0.70444, 0.82574, 0.89864, 0.95940),
    "spatter": (0.47196, 0.62194, 0.75052, 0.84132, 0.90182),
    "saturate": (0.59342, 0.65514, 0.51174, 0.70834, 0.82260),
}


@dataclass(frozen=True)
class Reference:
    """The reference model's figures in one cell, and for one that ran, what tells it from its namesakes."""

    model: str
    accuracy: float
    clean_accuracy: float
    clean_loss: float | None = None
    weights_digest: str | None = None
    declaration_digest: str | None = None
    code_digest: str | None = None


class Compared(Protocol):
    @property
    def corruption(self) -> str: ...

    @property
    def clean_score(self) -> float: ...

    @property
    def reference(self) -> Reference | None: ...


def alexnet(corruption: str, severity: int) -> Reference | None:
    if corruption not in ALEXNET_ERRORS:
        return None
    return Reference(ALEXNET, 1 - ALEXNET_ERRORS[corruption][severity - 1], 1 - ALEXNET_CLEAN_ERROR)


def mean_corruption_error(
    cells: Sequence[Compared], accuracies: Iterable[float], relative: bool = False
) -> float:
    """The relative kind counts only the errors that each model makes beyond its clean ones."""
    ours, theirs = defaultdict[str, float](float), defaultdict[str, float](float)
    for cell, accuracy in zip(cells, accuracies, strict=True):
        reference = cell.reference
        assert reference is not None
        ours[cell.corruption] += (cell.clean_score if relative else 1) - accuracy
        theirs[cell.corruption] += (reference.clean_accuracy if relative else 1) - reference.accuracy
    for corruption, error in theirs.items():
        if error <= 1e-12:
            raise RobustcheckError(
                f"There is no {'relative ' if relative else ''}mCE: the reference model "
                f"{'loses nothing' if relative else 'makes no error'} under {corruption}. Name a weaker one."
            )
    return 100 * mean(ours[corruption] / theirs[corruption] for corruption in ours)
