"""One Hydra job, in the fresh process that the launcher has started for it."""

import os
import pickle
import sys
import traceback
from typing import Any

BOOT = "import admit.sweep.hydra_trial as trial; trial.main()"


class TrialTraceback(Exception):
    """The cause of a trial's exception: a traceback can't cross between processes, but text can."""


def main() -> None:
    """Run one job. The arguments are two descriptors: the job to read, and its result's file."""
    given, result = map(int, sys.argv[1:])
    os.set_inheritable(result, False)
    with open(given, "rb") as file:
        sys.path[:], sys.argv[:] = pickle.load(file)  # the rest may need the script's own modules
        hydra_context, task_function, singletons = pickle.load(file)
        config = pickle.load(file)

    import cloudpickle
    from hydra.core.singleton import Singleton
    from hydra.core.utils import JobStatus, run_job, setup_globals

    setup_globals()
    Singleton.set_state(singletons)
    job = run_job(task_function, config, "hydra.sweep.dir", "hydra.sweep.subdir", hydra_context)
    trace = _traceback_of(job._return_value) if job.status == JobStatus.FAILED else None
    if trouble := _why_it_cannot_travel(job._return_value, bool(trace)):
        job.status, job.return_value = JobStatus.FAILED, RuntimeError(trouble)
    with open(result, "wb") as file:
        cloudpickle.dump((job, trace), file)


def _traceback_of(error: BaseException) -> str:
    """An exception's traceback as text, with the script's file name, which cloudpickle drops."""
    summary = traceback.TracebackException.from_exception(error)
    for index, (frame, line) in enumerate(traceback.walk_tb(error.__traceback__)):
        if frame.f_code.co_filename == "<dynamic-code>" and index < len(summary.stack):
            path = frame.f_globals.get("__file__", frame.f_code.co_filename)
            summary.stack[index] = traceback.FrameSummary(path, line, frame.f_code.co_name)
    return "".join(summary.format())


def _why_it_cannot_travel(value: Any, raised: bool) -> str | None:
    import cloudpickle

    try:
        data = cloudpickle.dumps(value)
        if raised:  # an exception with its own __init__ often pickles, and then fails to load
            pickle.loads(data)
    except Exception as error:
        if raised:
            return f"{type(value).__name__}: {value}"
        return f"the job's return value can't be pickled ({error}); return plain data"
    return None
