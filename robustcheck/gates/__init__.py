"""From per-image outcomes to figures, and from figures to verdicts."""
