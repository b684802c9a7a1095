"""The difference between two versions of the code, as a patch that `git apply` takes."""

import difflib
import io
import os
from collections.abc import Iterator

from admit.snapshot.store import CodeStore, Files
from admit.snapshot.taking import differences

_MODES = {"x": b"100755", "-": b"100644"}
_PLAIN = frozenset(range(0x20, 0x7F)) - set(b'"\\')


def patch_between(store: CodeStore, old: Files, new: Files) -> Iterator[bytes]:
    """Its lines."""
    for name in differences(old, new):
        before, after = old.get(name), new.get(name)
        a, b = (_quoted(f"{side}/{name.lstrip('/')}") for side in "ab")
        yield b"diff --git %s %s\n" % (a, b)
        if not before or not after:
            mode = _MODES[(before or after or "")[-1]]
            yield b"%s file mode %s\n" % (b"deleted" if before else b"new", mode)
        elif before[-1] != after[-1]:
            yield b"old mode %s\nnew mode %s\n" % (_MODES[before[-1]], _MODES[after[-1]])
        texts = [io.BytesIO(store.text(e) if e else b"").readlines() for e in (before, after)]
        files = a if before else b"/dev/null", b if after else b"/dev/null"
        for line in difflib.diff_bytes(difflib.unified_diff, texts[0], texts[1], *files):
            yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _quoted(name: str) -> bytes:
    data = os.fsencode(name)
    if _PLAIN.issuperset(data) and b" " not in data:
        return data
    return b'"%s"' % b"".join(b"%c" % c if c in _PLAIN else b"\\%03o" % c for c in data)
