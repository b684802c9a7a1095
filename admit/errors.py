"""What can go wrong. Each message is one line that names the cause and the fix."""


class AdmitError(Exception):
    """The base of every error that admit raises."""

    exit_status = 125

    @property
    def cause(self) -> str:
        """The message without its fix."""
        return str(self).partition("; ")[0]


class BadRequest(AdmitError, ValueError):
    """An option or argument makes no sense as given."""

    exit_status = 2


class ConfigError(AdmitError):
    """A setting, a config file or the claim folder can't be used."""


class DriverError(AdmitError):
    """The NVIDIA driver is missing, broken or hung."""


class Impossible(AdmitError):
    """No amount of waiting would meet the request."""


class Unavailable(AdmitError):
    """The request gave up waiting."""

    exit_status = 75

    @property
    def cause(self) -> str:
        return str(self)


class Cancelled(AdmitError):
    """Someone ended the wait with `admit cancel`."""


class StoreError(AdmitError):
    """Redis can't be used."""


class StoreDown(StoreError):
    """Redis is not working now but may come back, unlike a refused password or a bad URL."""


class CommandError(AdmitError):
    """The job's command can't be started: 127 if it is missing, else 126."""

    def __init__(self, message: str, exit_status: int = 126) -> None:
        super().__init__(message)
        self.exit_status = exit_status
