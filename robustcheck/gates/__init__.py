"""Outcomes in, verdicts out."""
