"""A job keeps its card, and stays within the rules, whatever becomes of its wrapper or launcher."""

import json
import os
import shlex
import shutil
import signal
import sys
from types import SimpleNamespace

import psutil
import pytest
from faults.checks import UNSEEN

from admit.job import members
from admit.settings import Settings
from support import until
from support.host import job

# As torchrun starts a worker: in a session of its own, and without the descriptor of the claim.
LAUNCHER = """
import os, subprocess, sys, time
subprocess.Popen(sys.argv[2:], start_new_session=True)
while not os.path.exists("leave"):
    time.sleep(0.02)
sys.exit(int(sys.argv[1]))
"""


def launch(host, *options, status=0, way="run", **job_options):
    """Start a launcher and its worker. The launcher exits with `status` after `leave`."""
    (host.folder / "launcher.py").write_text(LAUNCHER)
    worker = job(tag="worker", until=host.folder / "worker.done", **job_options)
    wrapper = host.start(way, *options, "--", sys.executable, "launcher.py", status, *worker)
    host.running("worker")
    return wrapper


def leave(host):
    launcher = psutil.Process(host.running("worker").pid).parent()
    (host.folder / "leave").touch()
    until(lambda: launcher not in host.processes())


def end_worker(host):
    os.kill(host.running("worker").pid, signal.SIGKILL)


def is_refused(host):
    return "held by" in host.refuses("run", "--no-wait", "true", status=75)


def leases(host):
    return host.devices()[0]["leases"]


def test_a_warming_worker_keeps_the_card_with_its_wrapper_and_launcher_killed(make_host, any_redis):
    host = make_host(1, any_redis)
    wrapper = launch(host, **UNSEEN)
    until(host.stand_ins)
    os.killpg(wrapper.pid, signal.SIGKILL)
    wrapper.wait()
    assert is_refused(host)
    host.wait_in_line("next")
    end_worker(host)
    host.running("next")
    host.finish("next")
    host.assert_clean()


def test_a_failed_launchers_worker_keeps_the_card(make_host):
    host = make_host(1)
    wrapper = launch(host, status=3, **UNSEEN)
    leave(host)
    wrapper.says("but left running")
    assert is_refused(host)
    end_worker(host)
    assert wrapper.ends() == 3
    host.assert_clean()


def test_a_failed_trials_worker_keeps_the_card(make_host):
    host = make_host(1)
    runner = launch(host, "--name", "s", "--count", 1, way="sweep", status=3, **UNSEEN)
    leave(host)
    assert is_refused(host)
    end_worker(host)
    assert runner.ends() == 1


def test_after_a_clean_exit_a_worker_on_the_device_is_still_the_job(make_host):
    host = make_host(1)
    wrapper = launch(host)
    until(lambda: host.devices()[0]["memory_used_bytes"])
    leave(host)
    wrapper.says("but left running")
    assert is_refused(host)
    host.finish("worker")
    assert wrapper.ends() == 0


def test_a_worker_that_never_shows_on_the_device_is_let_go(make_host):
    host = make_host(1)
    code = "import sys, admit.job.members as m; m.WARM_UP_SECONDS = 1\n"
    code += "sys.argv[1:] = ['run', 'sh', '-c', 'setsid sleep 600 & exit 3']\n"
    code += "import runpy; runpy.run_module('admit', run_name='__main__')"
    said = host.python(code, status=3).err
    assert said.index("but left running") < said.index("detached from the job")
    assert host.states() == ["free"]


def test_a_worker_that_still_loads_keeps_the_card_though_the_wrapper_returns(make_host, redis):
    host = make_host(1, redis)
    worker = shlex.join(job(tag="worker", warm_up=600))
    # The daemon inherits the claim's lock, and must not keep the card by that.
    (host.folder / "ssh-agent").symlink_to(shutil.which("sleep"))
    script = f"setsid ./ssh-agent 600 & setsid {worker} &"
    assert "keeps the devices" in host.admit("run", "sh", "-c", script).err
    pid = host.running("worker").pid
    until(lambda: not host.stand_ins())  # it has taken over
    assert [lease["stale"] for lease in host.devices()[0]["leases"]] == [None]
    os.kill(pid, signal.SIGKILL)
    host.admit("run", "true")


def test_a_worker_is_let_go_only_once_it_has_been_quiet(monkeypatch):
    clock, cpu = SimpleNamespace(now=0.0), SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(members, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(members, "_cpu_seconds", lambda process: cpu.seconds)
    monkeypatch.setattr(members.Members, "_read_pids", lambda self: set())
    job_members = members.Members(lambda: [psutil.Process()], -1, Settings(), ["GPU-0"])
    monkeypatch.setattr(job_members, "everyone", lambda: {psutil.Process()})
    job_members.command_ended(cleanly=True)
    counts = []
    for clock.now, cpu.seconds in (0, 5), (59, 5), (61, 20), (120, 20.1), (122, 20.1):
        counts.append(len(job_members.at_work()))
    assert counts == [1, 1, 1, 1, 0]


def test_a_process_that_shows_in_one_look_alone_is_no_daemon(make_host):
    host = make_host(1)
    daemon, helper = (psutil.Process(host.spawn("sleep", "600").pid) for _ in range(2))
    looks = iter([[daemon], [daemon, helper]])
    job_members = members.Members(lambda: next(looks), -1, Settings(), [])
    assert not job_members.left_running(cleanly=True, is_being_ended=False, holder=None)
    assert job_members.daemons() == {daemon}


def test_ending_a_job_ends_its_detached_worker(make_host):
    host = make_host(1)
    wrapper = launch(host, **UNSEEN)
    host.admit("cancel", host.running("worker").lease)
    assert wrapper.ends() == -signal.SIGTERM
    host.assert_clean()


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_an_unattended_job_counts_and_is_cancelled_from_afar(make_host, redis, fate):
    host, other = make_host(1, redis), make_host(1, redis)
    host.admit("policy", "set", "max_gpus", 1)
    wrapper = host.hold("orphan", "--ttl", "3s")
    until(host.stand_ins)
    wrapper.send_signal(fate)
    until(lambda: leases(host)[0]["stale"] == "orphaned")
    key = redis.keys.lease(host.uuids[0])
    first_deadline = redis.client.zscore(redis.keys.deadlines, wrapper.id)
    until(lambda: (redis.client.zscore(redis.keys.deadlines, wrapper.id) or 0) > first_deadline)
    assert redis.client.get(key) == wrapper.id

    def endings():
        return json.loads(other.admit("report", "--json").out)["total"]["endings"]

    assert endings()["running"] == 1
    assert "quota" in other.refuses("run", "--no-wait", "true", status=75)
    other.admit("cancel", wrapper.id)
    host.assert_clean()
    assert (endings()["cancelled"], redis.live_keys()) == (1, [])


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_an_unattended_job_still_has_its_time_limit(make_host, fate):
    host = make_host(1)
    wrapper = host.hold("orphan", "--ttl", "1s", "--time-limit", "4s")
    until(host.stand_ins)
    wrapper.send_signal(fate)
    host.assert_clean()
    assert host.running("orphan").end is None


def test_after_ctrl_c_the_work_that_was_left_running_keeps_the_card(make_host):
    host = make_host(1)
    code = "import subprocess, sys; subprocess.Popen(sys.argv[1:])"
    worker = job(tag="worker", **UNSEEN)
    command = "run", "--", "sh", "-c", 'trap "" INT; exec "$@"', "sh", sys.executable, "-c", code
    wrapper = host.start(*command, *worker).says("but left running")
    wrapper.send_signal(signal.SIGINT)
    wrapper.says("no longer waiting").ends()
    assert is_refused(host)
    end_worker(host)
    host.assert_clean()
