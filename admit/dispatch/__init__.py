"""Running many commands, each on a lease of its own: a sweep's trials, or Hydra's jobs."""
