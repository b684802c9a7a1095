"""The variables that put a job on its devices."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from admit.gpu.visible import VISIBLE, cuda_uuid, cuda_variables
from admit.model.claim import LEASE, Claim
from admit.model.device import Device

if TYPE_CHECKING:
    pass

NO_GPU_VARIABLES = {VISIBLE: "", "ADMIT_GPU_UUIDS": "", "ADMIT_GPU_COUNT": "0"}


def job_variables(
    claim: Claim, granted: Sequence[Device], devices: Sequence[Device], inherited: Mapping[str, str]
) -> dict[str, str]:
    """What a job's environment gains, for its `granted` ones of this host's `devices`."""
    variables = cuda_variables(granted, devices, claim.request.ids, inherited) | {
        LEASE: claim.id,
        "ADMIT_GPU_UUIDS": ",".join(cuda_uuid(device, inherited) for device in granted),
        "ADMIT_GPU_COUNT": str(len(granted)),
    }
    if claim.share_bytes:
        variables["ADMIT_MEMORY_BYTES"] = str(min(claim.share_bytes))
    return variables
