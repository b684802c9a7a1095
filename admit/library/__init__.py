"""`admit.acquire` and `admit.devices`, for a Python program that is its own job."""
