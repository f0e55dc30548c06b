"""Faster forms of a module, each shown to give its scores."""
