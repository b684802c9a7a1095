"""Earlier releases, taken from this clone's history."""

import subprocess

import pytest

from support import ROOT

FIRST_RELEASE = "0c9a9a1"
"""The commit of release 0.1."""
BEFORE_THE_FOLDERS = "291ebb2"
"""The last released commit with the modules of 0.1's layout, and the first with stand-ins."""
BEFORE_SUBMIT = "1702f92"
"""The last released commit with no submitted jobs."""
BEFORE_FAIR_SHARE = "e576536"
"""The last released commit whose queue goes by priority and arrival alone."""
BEFORE_EXTENSION = "99b0685"
"""The last released commit whose sweeps can't grow, and keep no definition."""
BEFORE_THE_PAGE = "af3d1c0"
"""The last released commit with no projects, and whose exporter names no strangers."""


def source_of(commit, folder):
    """Unpack a commit into a new folder. A shallow clone or a source archive may not have it."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks the released commit {commit}; run `git fetch --unshallow`")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
