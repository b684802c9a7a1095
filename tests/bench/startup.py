"""What one command costs, beside importing the libraries that it is built on."""

import statistics
import subprocess
import sys
import time

from bench import host_with_redis, row
from support.host import ADMIT

COMMANDS = (
    [sys.executable, "-c", "import click, redis, pynvml"],
    [ADMIT, "run", "-q", "--", "true"],
    [ADMIT, "--help"],
)


def medians(commands, environment, folder=None):
    """The seconds that each command takes, over 30 rounds in which they take turns."""

    def seconds(command):
        began = time.perf_counter()
        subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began

    rounds = [[seconds(command) for command in commands] for _ in range(31)]
    return map(statistics.median, zip(*rounds[1:], strict=True))


def measure():
    with host_with_redis(8) as (host, _):
        imports, run, usage = medians(COMMANDS, host.env)
    return [
        row("admit run -- true", run, imports, "for the imports", 1.4),
        row("admit --help", usage, imports, "for the imports", 0.5),
    ]
