"""Sharing passes and trainings among xdist workers and Ray tasks."""
