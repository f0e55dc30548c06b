"""The grid of models × corruptions × severities, and the passes that fill it."""
