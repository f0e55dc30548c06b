"""Corruptions: batched functions on uint8 N×3×H×W tensors, one module per group.

To add one, write a decorated function in its group's module and a row in `suites`.
"""

# Importing a group registers its corruptions.
from robustcheck.corruptions import blur, digital, noise, weather

__all__ = ["blur", "digital", "noise", "weather"]
