"""Seeding torch's global generators for a while."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def seed_torch(device: torch.device, seed: int) -> None:
    """Unlike torch.manual_seed, this leaves every other GPU's generator alone."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """Seed the generators, and put them back afterwards."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        seed_torch(device, seed)
        yield
