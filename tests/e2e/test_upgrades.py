"""Work goes on when admit's environment is deleted, and a runner gives way to a better install."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys

import pytest

import admit
from admit.batch.hosts.launch import Install
from support import until
from support.host import job
from support.submitting import crashes_of_runners, runners, status_of, submit

NEEDED = "admit", "click", "psutil", "pynvml", "redis", "tomli", "async_timeout"


class Venv:
    """A virtual environment with its own copies of admit and of what that needs."""

    def __init__(self, host, version=admit.__version__):
        self._host, self._folder = host, host.folder / f"venv-{version}"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self._folder], check=True)
        (self.packages,) = self._folder.glob("lib/python*/site-packages")
        for spec in filter(None, map(importlib.util.find_spec, NEEDED)):
            if spec.submodule_search_locations:
                shutil.copytree(os.path.dirname(spec.origin), self.packages / spec.name)
            else:
                shutil.copy(spec.origin, self.packages)
        init = self.packages / "admit/__init__.py"
        init.write_text(init.read_text().replace(admit.__version__, version))

    def start(self, *arguments):
        return self._host.spawn(self._folder / "bin/python", "-m", "admit", *arguments)

    def submit(self, *arguments):
        process = self.start("submit", *arguments)
        assert process.ends() == 0, process.err
        return process.out.strip()

    def delete(self):
        shutil.rmtree(self._folder)


@pytest.fixture
def host(make_host, redis):
    host = make_host(1, redis)
    host.env["ADMIT_STATE_DIR"] = str(host.folder / "own-state")
    yield host
    assert not crashes_of_runners(host.folder)


def test_all_that_waits_or_holds_goes_on_once_its_environment_is_deleted(host, redis):
    venv, endless = Venv(host), job(work=600)
    orphan = venv.start("run", "--name", "orphan", *job(tag="orphan", work=600))
    until(host.stand_ins)
    waiter = venv.start("run", "--time-limit", "0.5s", *endless).says("is waiting")
    gate = venv.submit("-n0", "sh", "-c", "until [ -e open ]; do sleep 0.1; done")
    limited = venv.submit("--after", gate, "--time-limit", "0.5s", *endless)
    sweep = venv.start("sweep", "--name", "s", "--count", 1, "--time-limit", "0.5s", *endless)
    sweep.says("is waiting")
    venv.delete()

    # Until the last line nothing else runs admit, so no other runner can take over.
    redis.client.script_flush()
    orphan.kill()
    (host.folder / "open").touch()
    redis.client.hset(redis.keys.cancels, host.running("orphan").lease, "root")
    assert (waiter.ends(), sweep.ends()) == (124, 1), (waiter.err, sweep.err)
    host.assert_clean()
    assert "Traceback" not in waiter.err + sweep.err
    endings = json.loads(host.admit("report", "--json").out)["total"]["endings"]
    assert {name: n for name, n in endings.items() if n} == {"cancelled": 1, "time_limit": 3}
    assert status_of(host, limited)["exit_status"] == 124


def test_a_runner_gives_way_to_a_newer_install_and_then_to_one_that_works(host):
    host.hold("first")
    queued = [submit(host, *job(tag="0"))]
    (oldest,) = until(lambda: runners(host))
    newer = Venv(host, "0.30.0")
    queued.append(newer.submit(*job(tag="1")))
    until(lambda: oldest not in runners(host))
    (second,) = until(lambda: runners(host))
    until(lambda: any(w.processes.pid == second.pid for w in host.scan().waiters))
    assert "0.30.0" in " ".join(second.cmdline())

    queued.append(submit(host, *job(tag="2")))
    assert runners(host) == [second]
    newer.delete()
    queued.append(submit(host, *job(tag="3")))
    until(lambda: second not in runners(host))
    host.finish("first")
    host.admit("wait", *queued)
    assert [run.tag for run in host.ledger.runs()] == ["first", "0", "1", "2", "3"]


HERE, GONE = ("/",), ("/", "/no/such/python")


@pytest.mark.parametrize(
    ("own", "runners_install", "replaces"),
    [
        (Install("0.3.10", HERE), Install("0.3.9", HERE), True),
        (Install("0.3.9", HERE), Install("0.3.10", HERE), False),
        (Install("0.3.9", HERE), Install("0.3.9", HERE), False),
        (Install("0.3.9", HERE), Install("0.3.10", GONE), True),
        (Install("0.3.10", GONE), Install("0.3.9", HERE), False),
        (Install("0.3.0", HERE, "host"), Install(), True),
        (Install("0.3.10", HERE, "container"), Install("0.3.9", GONE, "host"), False),
    ],
)
def test_which_install_replaces_which(own, runners_install, replaces):
    assert own.replaces(runners_install) is replaces


def test_copies_are_private_and_those_unused_are_deleted(host):
    home = host.folder / f"own-state/releases-{os.geteuid()}"
    home.mkdir(0o700, parents=True)
    for number in range(5):
        (home / f"0.{number}").mkdir()
        (home / f"0.{number}.lock").touch()
        os.utime(home / f"0.{number}.lock", (number, number))
    in_use = host.spawn("flock", "--shared", home / "0.0.lock", "sh", "-c", "echo in; sleep 600")
    until(lambda: in_use.out)
    host.hold("first")
    (copied,) = until(lambda: list(home.glob(f"{admit.__version__}-*/admit")))
    assert host.scan().held[0].started_at < copied.parent.stat().st_ctime, "it delayed the job"
    host.finish("first")
    *others, own = sorted((path for path in home.iterdir() if path.is_dir()), key=os.path.getctime)
    assert sorted(path.name for path in others) == ["0.0", "0.3", "0.4"]

    (own / "admit/admission/holder.py").write_text("raise SystemExit('planted')")
    (own / "admit/gpu/helper.py").write_text("raise SystemExit('planted')")
    home.chmod(0o777)
    host.admit("run", "true")


def test_a_job_runs_where_no_copy_can_be_made(host):
    host.admit("run", "true", env={"ADMIT_STATE_DIR": "/proc/none"})
