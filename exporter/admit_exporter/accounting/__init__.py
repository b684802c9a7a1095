"""Working out from readings who used a device, for how long, and whether it did any work."""
