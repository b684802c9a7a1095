"""The `SLURM_*` variables of a job, as a pure function of its record and its script."""

import os
import re
from collections.abc import Mapping

from admit.admission.environment import GPU_COUNT
from admit.batch.records.log_names import number_of
from admit.batch.slurm.options import Options, restored
from admit.batch.slurm.resources import tasks_in
from admit.gpu.visible import VISIBLE
from admit.model.job import JobRecord

_MEGABYTES = {"k": 1 / 1024, "": 1, "m": 1, "g": 1 << 10, "t": 1 << 20}
_AS_GIVEN = (
    *("cpus-per-task", "cpus-per-gpu", "gpus", "gpus-per-node", "gpus-per-task"),
    *("ntasks-per-node", "ntasks-per-gpu", "ntasks-per-core"),
)


def names_in(script: str) -> set[str]:
    """The variables of Slurm's that a script names, other than on a line that is a comment."""
    return set(re.findall(r"\bSLURMD?_\w+", re.sub(r"(?m)^\s*#.*", "", script)))


def slurm_variables(
    job: JobRecord, named: set[str], environment: Mapping[str, str], starts: int
) -> dict[str, str]:
    """An array's, and of the others only the `named`, since libraries react to them."""
    assert job.sbatch
    directives, gpus = restored(job.sbatch.directives), int(environment.get(GPU_COUNT, 0))
    tasks, node = tasks_in(directives) or 1, os.uname().nodename
    known: dict[str, object] = {
        "JOB_ID JOBID": number_of(job.id),
        "JOB_NAME": job.name,
        "JOB_USER": job.user,
        "JOB_UID": os.getuid(),
        "JOB_ACCOUNT": job.project or None,
        "JOB_PARTITION": directives.get("partition"),
        "JOB_QOS": directives.get("qos"),
        "JOB_DEPENDENCY": directives.get("dependency"),
        "CLUSTER_NAME": directives.get("clusters", "admit"),
        "SUBMIT_DIR": job.sbatch.submitted_in,
        "SUBMIT_HOST": job.origin,
        "JOB_NODELIST NODELIST STEP_NODELIST": node,
        "JOB_NUM_NODES NNODES": 1,
        "NODEID PROCID LOCALID GTIDS": 0,
        "NTASKS NPROCS TASKS_PER_NODE": tasks,
        "GPUS GPUS_ON_NODE GPUS_PER_NODE": gpus,
        "JOB_GPUS STEP_GPUS": environment.get(VISIBLE) or None,
        "CPUS_ON_NODE JOB_CPUS_PER_NODE": _cores(directives, tasks, gpus),
        "MEM_PER_NODE": _megabytes(directives.get("mem")),
        "MEM_PER_CPU": _megabytes(directives.get("mem-per-cpu")),
        "MEM_PER_GPU": _megabytes(directives.get("mem-per-gpu")),
        "RESTART_COUNT": starts - 1 or None,
    }
    values = {name.upper().replace("-", "_"): directives.get(name) for name in _AS_GIVEN}
    every = values | {name: value for names, value in known.items() for name in names.split()}
    found = {f"SLURM_{name}": value for name, value in every.items()} | {"SLURMD_NODENAME": node}
    found = {name: value for name, value in found.items() if name in named}
    if element := job.element:
        found |= {
            "SLURM_ARRAY_JOB_ID": element.array,
            "SLURM_ARRAY_TASK_ID": element.index,
            "SLURM_ARRAY_TASK_COUNT": element.count,
            "SLURM_ARRAY_TASK_MIN": element.least,
            "SLURM_ARRAY_TASK_MAX": element.greatest,
            "SLURM_ARRAY_TASK_STEP": element.step,
        }
    return {name: str(value) for name, value in found.items() if value is not None}


def _cores(directives: Options, tasks: int, gpus: int) -> int:
    for name, count in (("cpus-per-task", tasks), ("cpus-per-gpu", gpus)):
        if re.fullmatch("[0-9]{1,9}", each := directives.get(name, "")):
            return int(each) * count
    return tasks


def _megabytes(size: str | None) -> int | None:
    match = re.fullmatch(r"([0-9]{1,12})([kmgt]?)b?", (size or "").lower())
    return int(int(match[1]) * _MEGABYTES[match[2]]) if match else None
