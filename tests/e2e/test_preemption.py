"""`--preemptible`, from each source of work."""

import json
import signal

from support import until
from support.host import playing
from support.submitting import becomes, status_of, submit

OTHER = playing("other")
# It logs each start and checkpoint under its trial's number, and ends when the file `done` appears.
TRAINER = [
    "sh",
    "-c",
    """log=trial$ADMIT_TRIAL; trap 'sleep 0.3; echo saved >>$log; exit 0' TERM
    echo started >>$log; until [ -e done ]; do sleep 0.1; done; echo finished >>$log""",
]


def logs(host):
    return [path.read_text().split() for path in sorted(host.folder.glob("trial*"))]


def test_a_sweep_fills_the_machine_gives_way_once_and_finishes_later(make_host, redis):
    host = make_host(6, redis)
    redis.client.hset(redis.keys.policy, mapping={"max_gpus": "1", "max_gpus:other": "4"})
    grid = "--grid", "n=0,1,2,3,4,5,6"
    sweep = host.start(
        "sweep", "--preemptible", "--name", "s", *grid, "--", *TRAINER, "{n}", env=playing("filler")
    )
    until(lambda: logs(host) == [["started"]] * 6)
    assert "preempting" in host.hold("large", "-n", 4, env=OTHER).err
    assert logs(host) == [["started"]] * 2 + [["started", "saved"]] * 4
    host.finish("large")
    until(lambda: sum(log.count("started") for log in logs(host)) == 10)
    (host.folder / "done").touch()
    assert sweep.ends() == 0, sweep.err
    events = [event for log in logs(host) for event in log]
    assert [events.count(event) for event in ("started", "saved", "finished")] == [11, 4, 7]
    report = json.loads(host.admit("report", "--json").out)
    assert report["total"]["endings"]["preempted"] == 4
    shown = json.loads(host.admit("policy", "show", "--json").out)
    assert "filler" not in [found["user"] for found in shown["recent_use"]]


def test_run_gives_way_only_to_a_request_that_can_then_start(make_host):
    host = make_host(2)
    host.hold("holder")
    victim = host.start("run", "--preemptible", *TRAINER)
    until(lambda: logs(host))
    host.wait_in_line("large", "-n", 2)
    host.wait_in_line("another", "--preemptible")
    assert ", preemptible" in host.refuses("run", "--no-wait", "true", status=75)
    assert logs(host) == [["started"]]
    host.admit("run", "--name", "quick", "--max-wait", "0.1s", "true")
    assert victim.ends() == 124
    assert "(quick); ending the job" in victim.err
    assert logs(host) == [["started", "saved"]]
    assert "can't be preemptible" in host.refuses("reserve", "--preemptible", status=2)


def test_a_submitted_job_is_queued_again_and_keeps_its_retries(make_host):
    host = make_host(1)
    script = TRAINER[2] + '; [ "$ADMIT_ATTEMPT" = 3 ]'
    victim = submit(host, "--preemptible", "--retries", 1, "sh", "-c", script)
    until(lambda: logs(host))
    host.hold("other")
    becomes(host, victim, "queued")
    (host.folder / "done").touch()
    host.finish("other")
    host.admit("wait", victim)
    assert logs(host) == [["started", "saved", "started", "finished", "started", "finished"]]
    assert status_of(host, victim)["attempt"] == 3
    host.assert_clean()


def test_a_program_and_a_job_whose_wrapper_was_killed_give_way(make_host):
    host = make_host(2)
    program = host.start_python(
        "import admit, time\nwith admit.acquire(preemptible=True):\n"
        "    print('holding', flush=True)\n    time.sleep(60)"
    )
    wrapper = host.start("run", "--preemptible", *TRAINER)
    until(lambda: program.out and logs(host) and len(host.stand_ins()) == 2)
    wrapper.kill()
    host.admit("run", "-n", 2, "true")
    assert program.ends() == -signal.SIGTERM
    assert logs(host) == [["started", "saved"]]
    host.assert_clean()
