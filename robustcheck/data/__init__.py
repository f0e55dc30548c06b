"""Labelled images: where they come from, what their labels mean, and their decoded pixels."""
