"""How the file system that holds a path is mounted, and whether other hosts may see it too."""

import contextlib
import os

from admit.util.clock import boot_id
from admit.util.data import Frozen

MOUNT_TABLE = "/proc/self/mountinfo"

_LOCAL = "ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay"
_AT_FDCWD, _AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS = -100, 0x2000, 0x7FF


class Mount(Frozen):
    kind: str = ""
    options: tuple[str, ...] = ()


def mount_of(path: str) -> Mount:
    """Empty if it can't be found out."""
    with contextlib.suppress(OSError), open(MOUNT_TABLE, errors="replace") as table:
        device = os.stat(path).st_dev
        for row in table:
            if row.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                kind, *_, options = row.partition(" - ")[2].split()
                return Mount(kind, tuple(options.split(",")))
    return Mount()


def may_be_shared(path: str) -> bool:
    """False for a file system that only this kernel can have mounted.

    The mount table has no row for a subvolume of btrfs, which so counts as local too.
    """
    return mount_of(path).kind not in (*_LOCAL, "")


def folder_mark(path: str) -> str:
    """Text by which `is_same_folder` tells whether another host sees this folder."""
    status = os.stat(path)
    return f"{status.st_ino} {'*' if may_be_shared(path) else f'{boot_id()}:{status.st_dev}'}"


def is_same_folder(one: str, other: str) -> bool:
    """A network file system gives its server's inode numbers to every client.

    On two local disks equal numbers prove nothing, since one may be a clone of the other.
    """
    (inode, _, disk), (others_inode, _, others_disk) = one.partition(" "), other.partition(" ")
    return (
        bool(one) and inode == others_inode and (disk == others_disk or "*" in (disk, others_disk))
    )


def refresh(path: str) -> None:
    """Have the kernel ask a file's server for its size, which it may have cached for a minute."""
    import ctypes

    with contextlib.suppress(AttributeError):  # before glibc 2.28
        status, name = ctypes.create_string_buffer(256), os.fsencode(path)
        ctypes.CDLL(None).statx(_AT_FDCWD, name, _AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS, status)
