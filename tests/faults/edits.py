"""A project that is edited, and switched between branches, under a storm's submitted jobs."""

import contextlib
import fcntl
import itertools
import json
import os
import random
import sys
from collections import Counter

from support.project import Project

NAMES = "see.py", "kit/model.py", "conf/a.yaml"
"""Each has a line that ends in a word for its version."""
_SEE = """import json, os, sys, time
time.sleep(0.2)  # for edits to fall while it runs
seen = {{"see.py": "{version}"}}
try:
    from kit import model
    seen["kit/model.py"] = model.VERSION
    seen["conf/a.yaml"] = open("conf/a.yaml").read().split("# ")[1].strip()
except (ImportError, OSError, AttributeError, IndexError):
    pass
with open("../" + os.path.basename(os.getcwd()) + ".seen", "a") as file:
    file.write(json.dumps([os.environ["ADMIT_JOB"], seen]) + "\\n")
if sys.argv[1:]:
    os.execvp(sys.argv[1], sys.argv[1:])
# {version}
"""
# The lock keeps edits off while it submits, so that what it notes is what was submitted.
SUBMIT = """
cd "$project"; exec 9<.; flock -s 9
was=$(for name in see.py kit/model.py conf/a.yaml; do sed -n '$s/.*# //p' $name; done | xargs)
id=$(admit submit --name "$0" "$@" 9<&-) || exit
exec 9<&-
echo "$id $was" >>"$project.submitted"
"""


def _files(version):
    return {
        "see.py": _SEE.format(version=version),
        "kit/model.py": f"VERSION = '{version}'  # {version}\n",
        "conf/a.yaml": f"# {version}\n",
        "run.sh": f'{sys.executable} see.py\nexec "$@"\n# {version}\n',
    }


class EditedProject:
    def __init__(self, folder, seed):
        self._project = Project(folder, _files("main") | {".gitignore": "__pycache__"})
        self.folder, self._rng, self._numbers = folder, random.Random(seed), itertools.count()
        for branch in ("left", "right"):
            self._project.add_branch(branch, _files(branch))
        self.tally = Counter()
        for ending in ("seen", "submitted"):
            folder.with_suffix(f".{ending}").touch()

    def before(self, command):
        """A command that first notes which code it sees: by Python, or through a shell script."""
        return [*self._rng.choice([(sys.executable, "see.py"), ("sh", "run.sh")]), *command]

    def edit(self):
        with _locked(self.folder) as is_locked:
            if not is_locked:
                return
            self.tally["edits"] += 1
            if self._rng.random() < 0.4:
                self._project.git("checkout", "-qf", self._rng.choice(["main", "left", "right"]))
                return
            name, text = self._rng.choice(list(_files(f"edit{next(self._numbers)}").items()))
            self._project.write({"draft": text})
            (self.folder / "draft").replace(self.folder / name)

    def breaches(self):
        """Each file that a job saw in a version that it was not given, and did not name."""
        lines = self.folder.with_suffix(".submitted").read_text().splitlines()
        submitted = {i: dict(zip(NAMES, was, strict=True)) for i, *was in map(str.split, lines)}
        found = []
        for job_id, seen in map(
            json.loads, self.folder.with_suffix(".seen").read_text().splitlines()
        ):
            if job_id not in submitted:  # its submission was called off
                continue
            attempts = self.folder.parent.glob(f"*/state/jobs-*/attempts/{job_id}.[0-9]")
            said = {
                name
                for path in attempts
                for name in json.loads(path.read_text()).get("changed", ())
            }
            other = [name for name in seen if seen[name] != submitted[job_id][name]]
            other += [name for name in NAMES if name not in seen][:1]
            self.tally["jobs"] += 1
            self.tally["jobs that read an edit, and said so"] += bool(other)
            found += (
                f"other code: {job_id} saw {name} as {seen.get(name)}" for name in set(other) - said
            )
        return found


@contextlib.contextmanager
def _locked(folder):
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        yield False
    else:
        yield True
    finally:
        os.close(descriptor)
