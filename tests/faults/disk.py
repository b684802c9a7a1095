"""A claim folder or a `state_dir` that can be filled up, refused or taken away."""

import contextlib
import errno
import os
import subprocess


@contextlib.contextmanager
def small_disk(folder, size="2m"):
    """Put a small file system at `folder`. Yields False where mounting is not allowed."""
    folder.mkdir(exist_ok=True)
    folder.chmod(0o1777)
    command = ["mount", "-t", "tmpfs", "-o", f"size={size},mode=1777", "admit-test", folder]
    mounted = subprocess.run(command, capture_output=True).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def full(folder):
    assert folder.is_mount(), "only a small disk may be filled"
    filler = folder / "filler"
    try:
        with filler.open("wb", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 16))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
        yield
    finally:
        filler.unlink()


@contextlib.contextmanager
def read_only(folder):
    """By its mode, which binds everyone but root. A busy file system can't be remounted."""
    folder.chmod(0o555)
    try:
        yield
    finally:
        folder.chmod(0o1777)


BOUND_BY_MODES = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
"""A prefix by which even root is refused a folder."""


class Home:
    """A `state_dir` that is a link, as an automounter's may be."""

    def __init__(self, folder):
        self.path, self.disk = folder / "home", folder / "disk"
        self.disk.mkdir()
        self.path.symlink_to(self.disk)

    @contextlib.contextmanager
    def away(self):
        self._lead_to("/proc/not-mounted")
        try:
            yield
        finally:
            self._lead_to(self.disk)

    @contextlib.contextmanager
    def refusing(self):
        self.disk.chmod(0)
        try:
            yield
        finally:
            self.disk.chmod(0o755)

    def _lead_to(self, target):
        (draft := self.path.with_suffix(".draft")).symlink_to(target)
        draft.replace(self.path)
