"""Running one job in the process that was started for it, and writing down its result."""

import pickle
import sys
import traceback
from dataclasses import fields
from types import FrameType
from typing import Any, NoReturn

import cloudpickle
from hydra.core.utils import JobReturn, JobStatus, run_job, setup_globals
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


def run_and_exit(
    context: HydraContext, task_function: TaskFunction, config: DictConfig, result: int
) -> NoReturn:
    """Run the job, and write its `JobReturn` and any traceback to the descriptor `result`."""
    setup_globals()
    job = run_job(task_function, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
    trace = _traceback_of(job) if job.status == JobStatus.FAILED else None
    if trouble := _why_it_cannot_travel(job._return_value, bool(trace)):
        job.status, job.return_value = JobStatus.FAILED, RuntimeError(trouble)
    with open(result, "wb") as file:
        file.write(pickled((_ByItsFields(job), trace)))
    sys.exit(int(job.status == JobStatus.FAILED))


class _ByItsFields:
    """Unpickles as a `JobReturn`. Hydra 1.4's own way copies the class of a script's exception."""

    def __init__(self, job: JobReturn) -> None:
        self._job = job

    def __reduce__(self) -> tuple[Any, ...]:
        return JobReturn, tuple(getattr(self._job, field.name) for field in fields(JobReturn))


def pickled(value: Any) -> bytes:
    """Pickle a value, naming its classes if that can be done, and copying them if not.

    cloudpickle alone would copy the script's classes, and `except` would not know the copies.
    """
    try:
        return pickle.dumps(value)
    except Exception:
        return bytes(cloudpickle.dumps(value))


def _traceback_of(job: JobReturn) -> str:
    """A failed job's traceback as text, with the script's file name, which cloudpickle drops."""
    error = job._return_value
    frames = [
        (_file_of(frame), frame.f_code.co_name, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    if hasattr(job, "_remote_traceback"):  # Hydra 1.4 keeps a copy of its own
        job._remote_traceback = frames
    summary = traceback.TracebackException.from_exception(error)
    for index, (shown, (path, name, line)) in enumerate(zip(summary.stack, frames, strict=False)):
        if shown.filename != path:
            summary.stack[index] = traceback.FrameSummary(path, line, name)
    return "".join(summary.format())


def _file_of(frame: FrameType) -> str:
    name = frame.f_code.co_filename
    return frame.f_globals.get("__file__", name) if name == "<dynamic-code>" else name


def _why_it_cannot_travel(value: Any, raised: bool) -> str | None:
    try:
        data = pickled(value)
        if raised:  # an exception with its own __init__ often pickles, and then fails to load
            pickle.loads(data)
    except Exception as error:
        if raised:
            return f"{type(value).__name__}: {value}"
        return f"the job's return value can't be pickled ({error}); return plain data"
    return None
