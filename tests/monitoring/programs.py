"""Running the programs that judge the monitoring files."""

import os
import subprocess

from support import ROOT

DEPLOY = ROOT / "deploy"


def output_of(*command, **options):
    """All that a command prints. It must succeed."""
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    # Left alone, promtool spends a third of its time collecting garbage.
    options.setdefault("env", os.environ | {"GOGC": "800", "GOMAXPROCS": "1"})
    done = subprocess.run(list(map(str, command)), text=True, timeout=90, **merged, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout
