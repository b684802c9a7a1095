"""Finding the script that a command runs. Of this folder, a plain job loads only this."""

import contextlib
import os
from collections.abc import Sequence

from admit.snapshot.invocation import invocation_of
from admit.snapshot.kinds import MAX_FILE_BYTES
from admit.util.data import Frozen
from admit.util.shell import as_saved_on_unix

SLURM_ENDINGS = ".sbatch", ".slurm"


class Script(Frozen):
    text: bytes
    """As it would be saved on Unix. Empty if the command runs no script."""
    path: str | None = None
    at: int | None = None
    """The place of `path` among the command's words."""
    is_the_program: bool = False
    """False if it is given to an interpreter."""

    @property
    def is_piped(self) -> bool:
        return bool(self.text) and self.path is None

    @property
    def name(self) -> str:
        return self.path or ("the piped script" if self.text else "the command")

    @property
    def may_be_for_slurm(self) -> bool:
        return b"#SBATCH" in self.text or (self.path or "").lower().endswith(SLURM_ENDINGS)


def script_of(words: Sequence[str], stdin: str | None) -> Script:
    """A bare name means a file in this folder, as it does to sbatch, if that file is for Slurm."""
    if stdin is not None:
        return Script(as_saved_on_unix(os.fsencode(stdin)))
    found = invocation_of(words, lambda _: b"")
    own = found.program if found.script is None else found.script
    for at in sorted({0, own} - {len(words)}):
        if (text := read_script(words[at])) is not None:
            script = Script(text, words[at], at, is_the_program=at <= found.program)
            if script.may_be_for_slurm or (at == own and (at > found.program or "/" in words[at])):
                return script
    return Script(b"")


def read_script(path: str) -> bytes | None:
    """None if it is not a file of text that can be read."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                if b"\0" not in (beginning := file.read(1024)):
                    return as_saved_on_unix(beginning + file.read(MAX_FILE_BYTES))
    return None
