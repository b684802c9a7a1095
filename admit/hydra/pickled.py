"""A Hydra job's process, where the task function comes by pickle."""

import os
import pickle
import sys


def main() -> None:
    """Run one job. The arguments are two descriptors: the job to read, and its result's file."""
    given, result = map(int, sys.argv[1:])
    os.set_inheritable(result, False)
    with open(given, "rb") as file:
        sys.path[:], sys.argv[:] = pickle.load(file)  # the rest may need the script's own modules
        hydra_context, task_function, singletons = pickle.load(file)
        config = pickle.load(file)

    from hydra.core.singleton import Singleton

    from admit.hydra.job import run_and_exit

    Singleton.set_state(singletons)
    run_and_exit(hydra_context, task_function, config, result)
