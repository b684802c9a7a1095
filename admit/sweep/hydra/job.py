"""Running one job in the process that was started for it, and writing down its result."""

import pickle
import sys
import traceback
from typing import Any, NoReturn

import cloudpickle
from hydra.core.utils import JobStatus, run_job, setup_globals
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


def run_and_exit(
    context: HydraContext, task_function: TaskFunction, config: DictConfig, result: int
) -> NoReturn:
    """Run the job, and write its `JobReturn` and any traceback to the descriptor `result`."""
    setup_globals()
    job = run_job(task_function, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
    trace = _traceback_of(job._return_value) if job.status == JobStatus.FAILED else None
    if trouble := _why_it_cannot_travel(job._return_value, bool(trace)):
        job.status, job.return_value = JobStatus.FAILED, RuntimeError(trouble)
    with open(result, "wb") as file:
        file.write(pickled((job, trace)))
    sys.exit(int(job.status == JobStatus.FAILED))


def pickled(value: Any) -> bytes:
    """Pickle a value, naming its classes if that can be done, and copying them if not.

    cloudpickle alone would copy the script's classes, and `except` would not know the copies.
    """
    try:
        return pickle.dumps(value)
    except Exception:
        return bytes(cloudpickle.dumps(value))


def _traceback_of(error: BaseException) -> str:
    """An exception's traceback as text, with the script's file name, which cloudpickle drops."""
    summary = traceback.TracebackException.from_exception(error)
    for index, (frame, line) in enumerate(traceback.walk_tb(error.__traceback__)):
        if frame.f_code.co_filename == "<dynamic-code>" and index < len(summary.stack):
            path = frame.f_globals.get("__file__", frame.f_code.co_filename)
            summary.stack[index] = traceback.FrameSummary(path, line, frame.f_code.co_name)
    return "".join(summary.format())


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
