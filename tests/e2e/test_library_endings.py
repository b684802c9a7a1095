"""A program that is its own holder dies of its ending, and the report still gives the cause."""

import json
import signal

import pytest

from support import until
from support.host import job
from support.library import program

STUBBORN = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)"
OPTIONS = {
    "time_limit": "time_limit=0.3",
    "idle": "idle_timeout=0.4",
    "cancelled": "",
    "preempted": "preemptible=True",
}


def endings(host):
    total = json.loads(host.admit("report", "--json").out)["total"]
    return {ending: count for ending, count in total["endings"].items() if count}


def holding(host, options, before="", after=""):
    code = f"""
    {before}
    lease = admit.acquire(kill_after=0.2, {options})
    {after}
    print(lease.id, "holding", file=sys.stderr)
    time.sleep(600)
    """
    return host.start_python(program(code)).says("holding")


@pytest.mark.parametrize(
    ("ending", "killer"),
    [
        ("idle", signal.SIGTERM),
        pytest.param("preempted", signal.SIGKILL, marks=pytest.mark.soak),
        pytest.param("idle", signal.SIGKILL, marks=pytest.mark.soak),
        pytest.param("preempted", signal.SIGTERM, marks=pytest.mark.soak),
        pytest.param("time_limit", signal.SIGTERM, marks=pytest.mark.soak),
        pytest.param("time_limit", signal.SIGKILL, marks=pytest.mark.soak),
        pytest.param("cancelled", signal.SIGTERM, marks=pytest.mark.soak),
        pytest.param("cancelled", signal.SIGKILL, marks=pytest.mark.soak),
    ],
)
def test_the_report_gives_the_cause(make_host, redis, ending, killer):
    host = make_host(1, redis)
    process = holding(host, OPTIONS[ending], before=STUBBORN * (killer == signal.SIGKILL))
    if ending == "cancelled":
        host.admit("cancel", process.id)
    elif ending == "preempted":
        host.admit("run", "true")
    assert process.ends() == -killer
    host.assert_clean()
    assert endings(host) == {ending: 1} | ({"finished": 1} if ending == "preempted" else {})


def test_the_cause_stands_with_no_stand_in_to_record_it(make_host, redis):
    host = make_host(1, redis)
    handler = "import signal; signal.signal(signal.SIGTERM, lambda *_: None)"
    code = f"{handler}\nadmit.acquire(time_limit=0.1, kill_after=600)\ntime.sleep(600)"
    process = host.start_python(program(code)).says("time limit")
    host.kill_stand_ins()
    process.kill()
    process.ends()
    host.admit("run", "true")
    assert endings(host) == {"time_limit": 1, "finished": 1}


@pytest.mark.soak
def test_an_idle_programs_subprocess_is_ended_too(make_host, redis):
    host = make_host(1, redis)
    process = holding(host, "idle_timeout=1", after=f"subprocess.Popen({job(idle=600)})")
    assert process.ends() == -signal.SIGTERM
    host.assert_clean()
    assert endings(host) == {"idle": 1}


@pytest.mark.soak
def test_a_program_that_someone_kills_has_died(make_host, redis):
    host = make_host(1, redis)
    process = holding(host, "time_limit=600")
    until(host.stand_ins)
    process.terminate()
    host.assert_clean()
    assert endings(host) == {"died": 1}
