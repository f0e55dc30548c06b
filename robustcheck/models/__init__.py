"""Models: what a user says about one, loading it, and running it on a device."""
