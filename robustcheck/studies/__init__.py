"""Recipes swept over corruption, pollution and seed."""
