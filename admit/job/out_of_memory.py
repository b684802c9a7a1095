"""Telling from the end of a failed job's output that it ran out of GPU memory."""

import re
from collections.abc import Sequence

_WORDINGS = "|".join(
    (
        r"CUDA (error:? )?out of memory",  # PyTorch, llama.cpp
        r"torch\.(cuda\.)?OutOfMemoryError",
        r"cupy\.cuda\.memory\.OutOfMemoryError",
        r"RESOURCE_EXHAUSTED: (Out of memory|Failed to allocate)",  # JAX
        r"OOM when allocating tensor(?!.*device:CPU)",  # TensorFlow
        r"ResourceExhaustedError.*device:GPU",
        r"CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|CU(BLAS|DNN)_STATUS_ALLOC_FAILED",
        r"cuda(Malloc| runtime error| failure).*out of memory",
    )
)
_EXCEPTION = r"(\[rank\d+\]: *)?[\w.]*(Error|Exception)(:|$)"
# What a launcher, or another rank, says once a worker has failed.
_CONSEQUENCE = (
    r"ChildFailedError|Process(Raised|Exited)Exception|CalledProcessError|Dist\w+Error|NCCL"
    r"|Connection (closed|reset) by peer|Engine core"
)
_MOST_LINES_AFTER = 150
"""torchrun's summary has some for each rank."""


def ran_out_of_memory(lines: Sequence[str]) -> bool:
    """Whether that is the last error in these lines. A program may catch one, and go on."""
    for line in reversed(lines[-_MOST_LINES_AFTER:]):
        if re.search(_WORDINGS, line, re.IGNORECASE):
            return True
        if re.match(_EXCEPTION, line) and not re.search(_CONSEQUENCE, line):
            return False
    return False
