"""The demo's machines, and what its users do on them."""

import re
import shlex
import sys
from dataclasses import dataclass

ADMIT = [sys.executable, "-m", "admit"]
TRAIN = [sys.executable, "-m", "admit.gpu.simulator.job"]

MACHINES = {
    "node1": """
        [[gpu]]
        count = 6
        nvlink = 0
    """,
    "node2": """
        [[gpu]]
        count = 4
        model = "NVIDIA L40S"
        memory = "46068M"
        gpm = false
    """,
    "node3": """
        [[gpu]]
        mig = ["3g.40gb", "2g.20gb", "1g.10gb", "1g.10gb"]
        [[gpu]]
    """,
}


@dataclass(frozen=True)
class Routine:
    """One command that a user of the demo runs, once or again and again."""

    host: str
    user: str
    line: str
    """What the user types: a command, or several lines of shell.

    TRAIN is a simulated job, and ROUND counts the repeats.
    """
    repeat_after: float | None = None
    frozen: bool = False
    """Whether its `admit run` is stopped once the job runs, so that the lease goes stale."""
    loses_runner: bool = False
    """Whether the runner of the jobs that it submits is killed, so that it goes silent."""

    def command(self, round_number: int = 1) -> list[str]:
        programs = {"admit": ADMIT, "TRAIN": TRAIN}
        line = self.line.replace("ROUND", str(round_number))
        if "\n" in line:
            script = re.sub(r"\b(admit|TRAIN)\b", lambda name: shlex.join(programs[name[0]]), line)
            return ["/bin/sh", "-ec", script]
        return [part for word in shlex.split(line) for part in programs.get(word, [word])]


_BOOKING = "--begin 'tomorrow 09:00' --for 1d --name deadline"
_OWNERS = "language,robotics,speech,visitor"

# Each of these ends before the load begins.
PREPARATION = (
    Routine("node1", "admin", "admit policy set admins admin,visitor"),
    Routine("node1", "admin", "admit policy set max_gpus 4"),
    Routine("node1", "admin", "admit policy set hold_after 5s --user robotics"),
    Routine("node2", "admin", "admit drain --devices 3 --reason 'fan to be replaced'"),
    Routine("node3", "robotics", "admit reserve --devices 1 --for 8h --name debugging"),
    # A booking, until which the sweep's short trials use its cards.
    Routine("node1", "speech", f"admit reserve -n 2 --devices 3-4 {_BOOKING}"),
    # On this host, vision is a guest.
    Routine("node3", "admin", f"admit policy set owners {_OWNERS} --host node3"),
)


def _sweep(devices: str) -> str:
    """The same sweep on any host. Its highest learning rate diverges."""
    options = "--name lr-ROUND --parallel 1 --time-limit 10m --grid seed=0..11 --grid lr=0.1,1,0.01"
    job = "TRAIN --work 6s --memory 14G --utilization 64%"
    trial = """sh -c '"$@" && test {lr} != 1' {seed}"""
    return f"admit sweep {options} --devices {devices} -- {trial} {job}"


def _run(options: str, work: str, memory: str, utilization: str = "97%", idle: str = "0") -> str:
    job = f"TRAIN --work {work} --idle {idle} --memory {memory} --utilization {utilization}"
    return f"admit run {options} -- {job}"


# Four like jobs, and a step with no GPU that follows the last.
_BATCH = """admit wait $(
    for fold in 1 2 3 4; do
        last=$(admit submit -q --name fold --devices 0:3 -- TRAIN --work 20s --memory 7G)
    done
    admit submit -q --name summary -n 0 --after "$last" -- true
)"""

LOAD = (
    # Two who take turns, so that someone always waits.
    Routine("node1", "vision", _run("--name resnet -n 2 --devices 0-1", "90s", "61G"), 1),
    Routine("node1", "language", _run("--name tune -n 2 --devices 0-1", "90s", "72G", "91%"), 1),
    # The stale leases: a forgotten notebook, and a holder that is frozen.
    Routine("node1", "language", _run("--name notebook --devices 2", "1s", "38G", idle="7d")),
    Routine("node3", "speech", _run("--name asr --mig 3g.40gb --ttl 6s", "7d", "31G"), frozen=True),
    # It needs the notebook's card too, so the free one is kept for it. It is short and repeats,
    # because it may get there before the notebook does.
    Routine("node1", "robotics", _run("--name grasp -n 2 --devices 2,5", "1s", "20G"), 1),
    # Two shares of one card, of which the second outgrows its declaration.
    Routine("node2", "speech", _run("--name decode --devices 0 --share 12G", "7d", "10G", "30%")),
    Routine("node2", "robotics", _run("--name sim --devices 0 --share 8G", "7d", "15G", "45%")),
    # Someone who does not use admit.
    Routine("node2", "guest", "env CUDA_VISIBLE_DEVICES=1 TRAIN --work 7d --memory 9G"),
    Routine("node3", "vision", _run("--name eval --devices 0:2 --preemptible", "8s", "6G"), 5),
    Routine("node1", "biology", _sweep("3-4"), 10),
    Routine("node2", "biology", _sweep("2"), 10),
    # Submitted jobs: a batch, and one for the drained card whose runner is then killed.
    Routine("node3", "language", _BATCH, 1),
    Routine("node2", "vision", "admit submit --name export --devices 3 -- true", loses_runner=True),
)
