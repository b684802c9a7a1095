"""The judge of overlap. It reads only what the jobs wrote, never Redis or the claims."""

import json
from dataclasses import dataclass


@dataclass
class Run:
    pid: int
    tag: str
    uuids: list
    uid: int
    lease: str
    start: float
    end: float | None = None
    """None while it runs, or if it was killed."""


class Ledger:
    def __init__(self, path):
        self.path = path
        path.touch()
        path.chmod(0o666)

    def runs(self, tag=None):
        runs = {}
        for line in self.path.read_text().split("\n")[:-1]:
            entry = json.loads(line)
            key = entry.pop("key")
            if "start" in entry:
                runs[key] = Run(**entry)
            else:
                runs[key].end = entry["end"]
        return sorted((r for r in runs.values() if tag in (None, r.tag)), key=lambda r: r.start)

    def gaps(self):
        """Seconds that each device stood between finished jobs. A negative gap is an overlap."""
        gaps, free_at = [], {}
        for run in (run for run in self.runs() if run.end):
            for uuid in run.uuids:
                if uuid in free_at:
                    gaps.append(run.start - free_at[uuid])
                free_at[uuid] = max(run.end, free_at.get(uuid, 0))
        return gaps

    def overlaps(self):
        return sum(gap < 0 for gap in self.gaps())
