"""Users' standings in the claim folder, one `KEY.use` file each. They outlast the claims.

Waiters order the queue by these files alone. If each went by its own reading of Redis, two could
each take the other to be first.
"""

import contextlib
import os
import zlib
from collections.abc import Iterable

from admit.claims import claim_file
from admit.model.standing import Standing
from admit.util import records
from admit.util.users import current_user, simulated_user, user_name

FORMAT = 1
SUFFIX = ".use"


class Standings:
    """Reads the files through a cache, so it is for one thread at a time."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._parsed: dict[str, tuple[tuple[int, int], str, Standing]] = {}
        """By file name: its inode and time, its user, and its contents."""

    def read(self, names: Iterable[str]) -> dict[str, Standing]:
        """By user, the latest that these files hold."""
        found: dict[str, Standing] = {}
        for name in names:
            with contextlib.suppress(OSError, ValueError):
                user, standing = self._read(name)
                if user not in found or standing.at > found[user].at:
                    found[user] = standing
        return found

    def names_of(self, *users: str) -> list[str]:
        """The files in which these users' standings were last found."""
        return [name for name, (_, user, _) in self._parsed.items() if user in users]

    def own(self) -> Standing | None:
        return self.read([own_key() + SUFFIX]).get(current_user())

    def publish(self, standing: Standing) -> bool:
        """Replace this user's standing if that says something new, and return whether it did.

        A failure is ignored: all go on reading the last one, and so still agree.
        """
        if (last := self.own()) and last.says_the_same(standing):
            return False
        record = {"format": FORMAT, "user": current_user(), **records.to_record(standing)}
        return claim_file.replace_whole(self._folder, own_key() + SUFFIX, record)

    def _read(self, name: str) -> tuple[str, Standing]:
        path = f"{self._folder}/{name}"
        status, known = os.lstat(path), self._parsed.get(name)
        if not known or known[0] != (status.st_ino, status.st_mtime_ns):
            with claim_file.opened(path) as (descriptor, status):
                record = records.loads(os.read(descriptor, claim_file.MAX_BYTES))
            is_played = status.st_uid == os.geteuid() and simulated_user()
            user = str(record.get("user")) if is_played else user_name(status.st_uid)
            version = status.st_ino, status.st_mtime_ns
            known = self._parsed[name] = version, user, records.from_record(Standing, record)
        return known[1:]


def own_key() -> str:
    """Names this user's files. It is like an id, so a killed writer's draft is cleared away."""
    played = zlib.crc32((simulated_user() or "").encode(errors="replace"))
    return f"{os.geteuid() ^ played << 16:012x}"
