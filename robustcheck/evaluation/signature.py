"""What tells a user's corruption or model from its edited self. Users do not remember to raise a version."""

from contextlib import suppress

import numpy as np
import torch

from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.decoding import Size
from robustcheck.data.synthetic import synthetic_images
from robustcheck.gates.sameness import Response, Signature, is_same_response
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.running import Runner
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


def response_of(model: LoadedModel, size: Size, device: torch.device) -> Response | None:
    """Its scores for some images cover the layers and settings that have no weights.

    None for a model that its file says all about, that refuses these images, or that does not repeat itself.
    """
    if model.file_digest:
        return None
    images, responses = synthetic_images(size)[[0, 5]], []
    with suppress(Exception):
        for seed in (0, 1):
            runner = Runner(model, size, device, seed, "fp32")
            scores = torch.cat([*runner.scores(images, np.arange(len(images)))]).double()
            mixed = scores @ torch.arange(scores.shape[1]).double().cos()
            responses.append(torch.stack([scores.norm(dim=1), mixed], 1).tolist())
        return responses[0] if is_same_response(*responses) else None
    return None
