"""What can go wrong. Each error names its cause and, where there is one, the fix."""


class AdmitError(Exception):
    """The base of every error that admit raises. As text it is `CAUSE; FIX`, on one line."""

    exit_status = 125

    def __init__(self, cause: str = "", fix: str = "", exit_status: int | None = None) -> None:
        super().__init__(f"{cause}; {fix}" if fix else cause)
        self.exit_status = exit_status or self.exit_status
        self.cause = cause
        """What went wrong. It is shown alone where admit goes on, so that no fix is needed."""
        self.fix = fix


class BadRequest(AdmitError, ValueError):
    """An option or argument makes no sense as given."""

    exit_status = 2


class ConfigError(AdmitError):
    """A setting, a config file or the claim folder can't be used."""


class DiskFull(ConfigError):
    """There is no room for one of admit's own files."""


class StateAway(ConfigError):
    """A folder of `state_dir` that was there can't be read now. It says nothing of any job."""

    def __init__(self, path: object, why: str | None) -> None:
        super().__init__(f"can't read {path}: {why}", "your jobs wait until it is back")


class DriverError(AdmitError):
    """The NVIDIA driver is missing, broken or hung."""


class Impossible(AdmitError):
    """No amount of waiting would meet the request."""


class Unavailable(AdmitError):
    """The request gave up waiting."""

    exit_status = 75


class Cancelled(AdmitError):
    """Someone ended the wait with `admit cancel`."""


class StoreError(AdmitError):
    """Redis can't be used."""


class StoreDown(StoreError):
    """Redis is not working now but may come back, unlike a refused password or a bad URL."""


class PasswordRefused(StoreError):
    """Redis or its Sentinels refused the login, which a change to the config file can mend."""


class Shortage(AdmitError):
    """admit itself has run out of descriptors, processes or memory. No job is to blame."""

    @staticmethod
    def raise_if(error: OSError, action: str) -> None:
        """Raise Shortage if `error` means that something has run out. Otherwise just return."""
        import errno

        fixes = {errno.EMFILE: "raise `ulimit -n`", errno.EAGAIN: "raise `ulimit -u`"}
        if error.errno in (*fixes, errno.ENFILE, errno.ENOMEM):
            fix = fixes.get(error.errno or 0, "free some memory")
            raise Shortage(
                f"can't {action}: {error.strerror}", f"{fix}, or run less at once"
            ) from None


class CommandError(AdmitError):
    """The job's command can't be started: 127 if it is missing, else 126."""

    exit_status = 126
