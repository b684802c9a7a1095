"""Reading the end of a log, and what a job's retries do once it has run out of GPU memory."""

from dataclasses import replace

import pytest

from admit.batch.runner import attempts
from admit.job.out_of_memory import ran_out_of_memory
from admit.model.job import FAILED, QUEUED, RUNNING, JobRecord, Offer
from admit.model.outcome import Outcome
from admit.model.request import parse_request
from admit.util.text import plain_lines

TORCH = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
TENSORFLOW = "OOM when allocating tensor with shape[9,9] and type float on /job:localhost/device:"


@pytest.mark.parametrize(
    "log",
    [
        TORCH,
        "RuntimeError: CUDA error: out of memory\nCUDA kernel errors might be reported later",
        "torch.AcceleratorError: CUDA error: out of memory",
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying",
        f"ResourceExhaustedError: Graph execution error:\n{TENSORFLOW}GPU:0 by allocator GPU_0_bfc",
        "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 8 bytes",
        "cudaMalloc failed: out of memory",
        f"[rank1]: {TORCH}\ntorch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n=",
        f"ValueError: caught\n{TORCH}\nwandb: Run summary:",
    ],
)
def test_a_log_that_ends_out_of_gpu_memory(log):
    assert ran_out_of_memory(log.splitlines())


@pytest.mark.parametrize(
    "log",
    [
        "",
        "MemoryError",
        "RuntimeError: DefaultCPUAllocator: can't allocate memory",
        f"{TENSORFLOW}CPU:0 by allocator cpu",
        "java.lang.OutOfMemoryError: Java heap space",
        f"{TORCH}\nhalving the batch\nKeyError: 'loss'",
        TORCH + "\nstep" * 500,
    ],
    ids=lambda log: log[-30:],
)
def test_a_log_that_ends_otherwise(log):
    assert not ran_out_of_memory(log.splitlines())


def test_a_logs_lines_are_plain_and_short():
    data = (
        b" 1%\r 50%\r\x1b[32m100%\x1b[0m\r\n\n\x1b]0;title\aa\tb\x1bc\xc2\x9b\xff\n" + b"x" * 5000
    )
    assert plain_lines(data, 1000) == ["100%", "a       b\\x1bc\\x9b\ufffd", "x" * 1000]


def after(seconds=5, too_small=None, hosts="a", last=None, on="a", **options):
    offers = tuple(Offer(host, host, "log", "nfs server:/home") for host in hosts)
    job = JobRecord("0" * 12, "u", 0, (), "/", 0, parse_request(**options), "a", True, offers)
    job = replace(job, retries=3)
    attempt = replace(attempts.following(job, last, RUNNING, on), started_at=1.0)
    ended = attempts.ended(job, attempt, Outcome("failed", 1), seconds, ("small",), False)
    return attempts.out_of_memory(job, ended, seconds, too_small)


def test_work_that_never_fitted_is_not_retried_on_a_card_of_that_size():
    assert after().state == FAILED
    assert attempts.has_run_out_of_memory(after())


def test_it_waits_for_a_larger_card_of_its_host():
    attempt = after(too_small=("small", "alike"))
    assert attempt.state == QUEUED
    assert attempts.patience(attempt, "a") == (1800, ("small", "alike"))


def test_each_other_host_gets_one_try():
    first = after(hosts="ab")
    assert (first.state, first.declined_by) == (QUEUED, ("a",))
    assert after(hosts="ab", last=first, on="b").state == FAILED


def test_a_share_and_a_late_failure_are_retried_as_usual():
    assert [after(share="10G").state, after(seconds=86400).state] == [QUEUED] * 2
