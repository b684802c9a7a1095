"""The last lines of a log, as a terminal would have left them."""

import os
import re
from typing import BinaryIO

from admit.errors import BadRequest
from admit.util.text import quoted

MOST_BYTES_READ = 128 << 20
"""A progress bar can make one line of gigabytes, whose beginning would take minutes to find."""
_BLOCK_BYTES = 1 << 16


def parse_line_count(value: object) -> int:
    if not re.fullmatch(r"[0-9]{1,15}", text := str(value).strip()):
        raise BadRequest(f"{quoted(value)} is not a number of lines", "write one like 20")
    return int(text)


def last_lines(log: BinaryIO, count: int) -> tuple[bytes, bool]:
    """A file's last lines, and whether `MOST_BYTES_READ` has left some out.

    It leaves the file's position after them. Of a line that was redrawn, only the last drawing
    is kept.
    """
    start = end = log.seek(0, os.SEEK_END)
    blocks, line_ends, is_overdrawn = [], 0, False
    while start and count and line_ends < count and end - start < MOST_BYTES_READ:
        size = min(start, _BLOCK_BYTES)
        block = os.pread(log.fileno(), size, start - size)
        if not is_overdrawn or b"\n" in block:
            blocks.append(block)
            line_ends += block.count(b"\n", 0, size - (start == end))  # the last begins no line
            is_overdrawn = b"\r" in block.partition(b"\n")[0].rstrip(b"\r")
        start -= size
    text = b"".join(reversed(blocks))
    last_end = b"\n" * text.endswith(b"\n")
    lines = text.removesuffix(last_end).rsplit(b"\n", count)[-count:]
    return b"\n".join(map(_last_drawing, lines)) + last_end, start > 0 and line_ends < count


def _last_drawing(line: bytes) -> bytes:
    return line[line.rstrip(b"\r").rfind(b"\r") + 1 :]
