"""What a lease does to PyTorch, in a program that has loaded it. admit never imports it."""

import contextlib
import sys


def make_current(ordinal: int) -> bool:
    """Have plain "cuda" mean this device in the calling thread. Returns whether that was done."""
    if not (cuda := sys.modules.get("torch.cuda")):
        return False
    with contextlib.suppress(Exception):  # a build without CUDA, or an earlier CUDA error
        cuda.set_device(ordinal)
        # PyTorch keeps this count. Asked for later, it would come from the lease's shorter list.
        cuda.device_count()
        return True
    return False


def empty_cache() -> None:
    """Free the memory that PyTorch has merely cached, which would be in the next job's way."""
    cuda = sys.modules.get("torch.cuda")
    with contextlib.suppress(Exception):  # after a CUDA error every call raises
        if cuda and cuda.is_initialized():
            cuda.empty_cache()
