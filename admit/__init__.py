"""Share GPU machines without a cluster manager.

    with admit.acquire(n=1, fallback="cpu") as lease:
        model.to(lease.torch_device)

The names below are the library. The modules beneath this package are its workings.
"""

from admit.errors import (
    AdmitError,
    BadRequest,
    Cancelled,
    ConfigError,
    DriverError,
    Impossible,
    StoreError,
    Unavailable,
)

# Every NVML helper and every `admit --help` runs this file, so even `typing` stays unloaded.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from admit.batch.api import Job, submit, submit_many
    from admit.library.api import DeviceStatus, Lease, LeaseStatus, acquire, acquire_async, devices

__version__ = "0.8.4"
__all__ = [
    "AdmitError",
    "BadRequest",
    "Cancelled",
    "ConfigError",
    "DeviceStatus",
    "DriverError",
    "Impossible",
    "Job",
    "Lease",
    "LeaseStatus",
    "StoreError",
    "Unavailable",
    "acquire",
    "acquire_async",
    "devices",
    "submit",
    "submit_many",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'admit' has no attribute {name!r}")
        if name in ("Job", "submit", "submit_many"):
            from admit.batch import api
        else:
            from admit.library import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
