"""The file of `--file` or `--table`: reading its lines, and keeping a row for each trial."""

import array
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator

from admit.errors import BadRequest
from admit.util.files import as_text
from admit.util.text import Say

# Linux refuses an argument of 128 KiB, and a line is one argument of the shell.
MAX_LINE_BYTES = 100_000
MAX_FILE_BYTES = 1 << 30
BOM = "\ufeff"
"""Files that were joined by `cat` have one at the start of each."""
_SLOW_AFTER_SECONDS = 2.0


class Rows:
    """Rows of bytes, in a temporary file: later edits change nothing, and a million take little
    memory."""

    def __init__(self, rows: Iterable[bytes]) -> None:
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the sweep)
        self._ends = array.array("Q", [0])
        for row in rows:
            self._ends.append(self._ends[-1] + self._copy.write(row))
        self._copy.flush()

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> bytes:
        start, end = self._ends[index : index + 2]
        return os.pread(self._copy.fileno(), end - start, start)

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(len(self)))

    @property
    def size(self) -> int:
        """The bytes of them all."""
        return self._ends[-1]


def file_name(path: str) -> str:
    return "standard input" if path == "-" else path


def read_lines(path: str, flag: str, say: Say) -> Iterator[str]:
    """The lines of a text file, or of stdin for `-`. It says so if a pipe keeps it waiting."""
    name, size = file_name(path), 0
    complaint = (
        f"still reading {name}, and nothing starts before it ends; to add work as it comes, "
        "submit each command alone, or add to a sweep's file and run that again with --extend"
    )
    slow = threading.Timer(_SLOW_AFTER_SECONDS, say, [complaint])
    if not os.path.isfile("/dev/stdin" if path == "-" else path):
        slow.start()
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            text = as_text(file)
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_BYTES + 1), ""), 1):
                size += len(line.encode())
                if len(line) > MAX_LINE_BYTES:
                    raise too_long(number, name)
                if size > MAX_FILE_BYTES:
                    raise BadRequest(f"{name} is larger than 1 GiB", "split it")
                if "\0" in line:
                    raise UnicodeError
                yield line
    except OSError as error:
        raise BadRequest(f"can't read {name}: {error.strerror}", f"check {flag}") from None
    except UnicodeError:
        form = "CSV in UTF-8" if flag == "--table" else "UTF-8"
        raise BadRequest(f"{name} is not UTF-8 text", f"save it as {form}") from None
    finally:
        slow.cancel()


def too_long(number: int, name: str) -> BadRequest:
    cause = f"line {number} of {name} is over {MAX_LINE_BYTES:,} bytes"
    return BadRequest(cause, "move it into a file of its own")
