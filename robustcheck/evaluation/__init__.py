"""A grid in, outcomes out."""
