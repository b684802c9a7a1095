"""Text that is stored, or sent to another machine, where the locale may differ."""

import os


def portable(text: str) -> str:
    """An argument, path or variable as text that stands for the same bytes in any locale."""
    return os.fsencode(text).decode("utf-8", "surrogateescape")


def native(text: str) -> str:
    """The reverse of `portable`."""
    return os.fsdecode(text.encode("utf-8", "surrogateescape"))
