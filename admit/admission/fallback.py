"""`--fallback cpu`: which failures lead to a run with no GPU."""

from admit.errors import AdmitError, DriverError, Impossible, Unavailable
from admit.model.request import Request
from admit.util.text import Say

RUNNING_ON_THE_CPU = "running on the CPU"


def falls_back(request: Request, error: BaseException | None) -> bool:
    """Whether the request goes on with no GPU after this failure."""
    return bool(request.fallback) and isinstance(error, DriverError | Impossible | Unavailable)


class CpuFallback:
    """Ends a `with` block quietly, and says why, on a failure that the request falls back from.

    The caller then goes on after the block, with no GPU.
    """

    def __init__(self, request: Request, say: Say, outcome: str = RUNNING_ON_THE_CPU) -> None:
        self._request, self._say, self._outcome = request, say, outcome

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, AdmitError) and falls_back(self._request, error):
            self._say(f"{self._outcome}: {error.cause}")
            return True
        return False
