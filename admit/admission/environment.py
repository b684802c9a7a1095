"""The variables that put a job on its devices."""

from typing import TYPE_CHECKING

from admit.gpu.visible import VISIBLE

if TYPE_CHECKING:
    pass

NO_GPU_VARIABLES = {VISIBLE: "", "ADMIT_GPU_UUIDS": "", "ADMIT_GPU_COUNT": "0"}
