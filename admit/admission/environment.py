"""The variables that put a job on its devices."""

from collections.abc import Mapping, Sequence

from admit.gpu.visible import ORDER, VISIBLE, cuda_uuid, cuda_variables
from admit.model.claim import LEASE, Claim
from admit.model.device import Device

GPU_UUIDS, GPU_COUNT, MEMORY_BYTES = "ADMIT_GPU_UUIDS", "ADMIT_GPU_COUNT", "ADMIT_MEMORY_BYTES"
JOB_VARIABLES = VISIBLE, ORDER, LEASE, GPU_UUIDS, GPU_COUNT, MEMORY_BYTES
NO_GPU_VARIABLES = {VISIBLE: "", GPU_UUIDS: "", GPU_COUNT: "0"}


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
    return variables
