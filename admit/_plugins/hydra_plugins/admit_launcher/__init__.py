"""`hydra/launcher=admit`."""
