"""What tells a user's corruption from its edited self. Users do not remember to raise its version."""

from contextlib import suppress

import numpy as np
import torch

from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.decoding import Size
from robustcheck.data.synthetic import synthetic_images
from robustcheck.stats.sameness import Signature
from robustcheck.usercode import code_digest


def signature_of(treatment: Treatment, size: Size, device: torch.device) -> Signature:
    """What it does to some images covers the tables, files and libraries that it uses."""
    effect, images = [], synthetic_images(size)[1:]
    with suppress(Exception):  # It may take only the user's own images. Its pass shows any real fault.
        # No run has this seed, so the guard still tries it on real images.
        change = treatment.apply(torch.from_numpy(images).to(device), -1).cpu().numpy() - images.astype(float)
        figures = change.mean((1, 2, 3)), np.sqrt(np.square(change).mean((1, 2, 3)))
        effect = np.ravel(figures).round(1).tolist()
    return {"code": code_digest(treatment.corruption.written), "effect": effect}
