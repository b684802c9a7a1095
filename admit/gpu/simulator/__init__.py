"""Simulated GPUs, chosen by `ADMIT_SIMULATE` and by nothing else.

They sit beneath the real `pynvml` bindings, so the rest of admit has one path.
"""
