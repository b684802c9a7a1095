"""Reading the devices. Only helper processes import `pynvml`, because NVML can hang or crash."""
