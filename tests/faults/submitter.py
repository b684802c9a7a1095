"""A long-lived user who keeps a few jobs queued. Its one argument is JSON: see `Submitter`.

Most go through the library, which is cheap. The rest go through `admit submit`, which gets a signal
at a random moment half of the time.
"""

import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import admit
from faults import history
from support.sshd import on_far_host

_JOB = str(Path(__file__).with_name("survivor.py"))
_MOST_UNFINISHED = 5
_COMMAND_SHARE = 0.08


@dataclass
class Submitter:
    client: str
    site: str
    origin: str
    seed: str
    mean_seconds: float
    offered_share: float
    pause: float
    stop_file: str

    def work(self):
        os.makedirs(project := Path(self.stop_file).with_name("submitters-project"), exist_ok=True)
        (project / "config.yaml").touch()
        os.chdir(project)
        self._rng, jobs = random.Random(self.seed), []
        for number in itertools.count():
            time.sleep(self._rng.expovariate(1 / self.pause))
            while len(jobs) >= _MOST_UNFINISHED and not os.path.exists(self.stop_file):
                oldest = jobs.pop(0)
                try:
                    oldest.wait(max_wait="1s")
                except admit.AdmitError:
                    jobs.append(oldest)
            if os.path.exists(self.stop_file):
                return
            if job := self._submit(f"{self.client}.{number}", jobs):
                jobs.append(job)

    def _submit(self, tag, unfinished):
        rng = self._rng
        by_command, is_offered = rng.random() < _COMMAND_SHARE, rng.random() < self.offered_share
        options = {"n": rng.choices([1, 2], [8, 1])[0], "retries": rng.choice([0, 0, 1, 2])}
        terms = {"retries": options["retries"], "preemptible": False, "after": None}
        if is_offered:
            options["on"] = "any"
        if not by_command and rng.random() < 0.1:
            options["preemptible"] = terms["preemptible"] = True
        if not by_command and unfinished and rng.random() < 0.1:
            options["after"] = terms["after"] = unfinished[-1].id
        if rng.random() < 0.05:
            options["begin"] = "+1s"
        if rng.random() < 0.1:
            options["max_wait"] = "15m"  # less than a step of the clock, and more than any wait
        way = rng.choices(["dies", "saves"], [5, 1])[0]
        plan = min(rng.expovariate(1 / self.mean_seconds), 3), rng.choices([0, 1], [12, 1])[0], way
        ledger = f"TEST_LEDGER={os.environ['TEST_LEDGER']}"
        words = [
            "env",
            "-u",
            "LD_PRELOAD",
            ledger,
            sys.executable,
            "-S",
            _JOB,
            tag,
            *map(str, plan),
        ]
        if is_offered:  # so that the job goes down with the host that runs it, and with no other
            words = on_far_host(words)
        terms |= {"origin": self.origin, "by_command": by_command, "saves": way == "saves"}
        who = {"client": self.client, "site": self.site, "way": "offer" if is_offered else "submit"}
        _log(ask={"tag": tag, "at": 0, **who, "n": options["n"], "terms": terms})
        if by_command:
            return self._by_command(tag, words, options)
        with contextlib.suppress(admit.AdmitError):  # a fault of the disk or of Redis
            job = admit.submit(words, name=tag, quiet=True, **options)
            _log(tag=tag, printed=job.id)
            return job
        return None

    def _by_command(self, tag, words, options):
        flags = [
            f"{'-n' if k == 'n' else f'--{k}='.replace('_', '-')}{v}" for k, v in options.items()
        ]
        command = ["admit", "submit", "--name", tag, *flags, "--", *words]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
        if self._rng.random() < 0.5:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(self._rng.uniform(0.1, 1.5))
            with contextlib.suppress(ProcessLookupError):
                endings = signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGKILL
                os.killpg(process.pid, self._rng.choice(endings))
        _log(tag=tag, printed=process.communicate()[0].decode().strip())


def _log(**entry):
    history.write(os.environ["TEST_LEDGER"], **entry)


if __name__ == "__main__":
    Submitter(**json.loads(sys.argv[1])).work()
