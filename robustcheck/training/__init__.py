"""Training the models that recipes describe, and keeping their weights."""
