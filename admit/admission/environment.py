"""The variables that put a job on its devices, and the one that names its project."""

import os
from collections.abc import Mapping, Sequence

from admit.gpu.visible import VISIBLE, cuda_uuid, cuda_variables
from admit.model.claim import LEASE, Claim
from admit.model.device import Device
from admit.model.request import parse_project
from admit.util.parsing import named

GPU_UUIDS, GPU_COUNT, MEMORY_BYTES = "ADMIT_GPU_UUIDS", "ADMIT_GPU_COUNT", "ADMIT_MEMORY_BYTES"
PROJECT = "ADMIT_PROJECT"
ALLOWED = "ADMIT_ALLOWED_DEVICES"
"""In a job with no GPU, the CUDA_VISIBLE_DEVICES that it would have had without admit."""


def no_gpu_variables(inherited: Mapping[str, str]) -> dict[str, str]:
    """What the environment of a job with no GPU gains. It hides every card from CUDA."""
    allowed = with_cards_shown(inherited).get(VISIBLE)
    kept = {} if allowed is None else {ALLOWED: allowed}
    return {VISIBLE: "", GPU_UUIDS: "", GPU_COUNT: "0"} | kept


def with_cards_shown(environment: Mapping[str, str]) -> Mapping[str, str]:
    """The environment without `no_gpu_variables`, since a step of such a job may ask for a card."""
    if environment.get(GPU_COUNT) != "0" or environment.get(VISIBLE) != "":
        return environment
    shown = {k: v for k, v in environment.items() if k not in (VISIBLE, GPU_UUIDS, GPU_COUNT)}
    return shown | ({VISIBLE: shown[ALLOWED]} if ALLOWED in shown else {})


def project_meant(given: object) -> object:
    """The project that was given with a request or, for None, the one that this process inherited.

    Only the process that makes the request calls this. A runner or another host has variables of
    its own, and goes by the request.
    """
    return named(PROJECT, parse_project, os.environ.get(PROJECT, "")) if given is None else given


def project_variable(project: str, inherited: Mapping[str, str]) -> dict[str, str]:
    """What makes the requests that a job makes count towards its project."""
    return {PROJECT: project} if project or PROJECT in inherited else {}


def job_variables(
    claim: Claim, granted: Sequence[Device], devices: Sequence[Device], inherited: Mapping[str, str]
) -> dict[str, str]:
    """What a job's environment gains, for its `granted` ones of this host's `devices`."""
    variables = cuda_variables(granted, devices, claim.request.ids, inherited) | {
        LEASE: claim.id,
        GPU_UUIDS: ",".join(cuda_uuid(device, inherited) for device in granted),
        GPU_COUNT: str(len(granted)),
    }
    if claim.share_bytes:
        variables[MEMORY_BYTES] = str(min(claim.share_bytes))
    elif claim.request.no_nest and MEMORY_BYTES in inherited:  # the enclosing share's is untrue
        variables[MEMORY_BYTES] = str(min(device.capacity or 0 for device in granted))
    if not claim.is_reservation:  # a shell keeps what is exported long after the reservation's end
        variables |= project_variable(claim.request.project, inherited)
    return variables
