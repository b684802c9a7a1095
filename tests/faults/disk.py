"""A claim folder that can be filled up or made read-only."""

import contextlib
import errno
import subprocess


@contextlib.contextmanager
def small_disk(folder):
    """Put a 2 MiB file system at `folder`. Yields False where mounting is not allowed."""
    folder.mkdir(exist_ok=True)
    folder.chmod(0o1777)
    command = ["mount", "-t", "tmpfs", "-o", "size=2m,mode=1777", "admit-test", folder]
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
