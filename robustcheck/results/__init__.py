"""The schema of results.json, and writing, reading, merging and judging it."""
