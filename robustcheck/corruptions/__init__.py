"""Corruptions: batched functions on uint8 N×3×H×W tensors, in modules by family.

To add one, write a decorated function in its family's module and a row in `tables.py`.
"""

# Importing a family registers its corruptions.
from robustcheck.corruptions import blur, colour, digital, frost, noise, spatter, warps, weather

__all__ = ["blur", "colour", "digital", "frost", "noise", "spatter", "warps", "weather"]
