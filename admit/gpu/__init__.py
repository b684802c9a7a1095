"""The third guard: reading the devices. NVML can hang or crash, so only helpers load it."""
