"""`admit extend` for running work."""

import time

from support import until
from support.host import job
from support.submitting import becomes, kill, status_of, submit, submit_held, supervisors


def test_work_outlasts_its_first_limit_and_ends_at_its_new_one(make_host):
    host = make_host(3)
    limit = "--time-limit", "6s"
    ids = {
        "orphan": submit_held(host, "orphan", *limit),
        "job": submit_held(host, "job", *limit),
        "cpu": submit_held(host, "cpu", "-n0", *limit),
    }
    for tag, job_id in ids.items():
        host.running(tag)
        if tag == "orphan":
            until(host.stand_ins)
            (claim,) = (claim for claim in host.scan().held if claim.job == job_id)
            kill([s for s in supervisors(host) if s.pid == claim.processes.holder_pid])
        assert "a time limit of 9s" in host.admit("extend", job_id, "--for", "3s").err
    wrapper = host.hold("run", *limit)
    host.admit("extend", wrapper.id, "--for", "1h")
    for tag in "job", "cpu":
        ended = becomes(host, ids[tag], "failed")
        assert ended["ended_at"] - ended["started_at"] >= 9
        assert ended["asked_for"].endswith("--time-limit 9s")
    orphan = becomes(host, ids["orphan"], "lost")
    assert orphan["ended_at"] - orphan["started_at"] >= 9
    assert wrapper.poll() is None
    assert "use `admit retry" in host.refuses("extend", ids["job"], "--for", "1h")
    host.finish("run")
    assert wrapper.ends() == 0


def test_an_extension_keeps_to_the_policy_and_delays_no_keeper(make_host, redis):
    host = make_host(2, redis)
    host.admit("policy", "set", "hold_after", "1s")
    endless = host.hold("endless")
    assert "needs no more time" in host.admit("extend", endless.id, "--for", "1h").err
    host.finish("endless")
    assert endless.ends() == 0
    host.admit("policy", "set", "max_time", "5h")
    short, _ = (host.hold(f"{hours}h", "--time-limit", f"{hours}h") for hours in (1, 3))
    assert "ask for at most 4h" in host.refuses("extend", short.id, "--for", "5h")
    keeper = submit(host, "-n", 2, "--name", "big", "true")
    assert "use `admit update" in host.refuses("extend", keeper, "--for", "1h")
    until(lambda: any(waiter["start_by"] for waiter in host.status()["queue"]))
    until(lambda: time.time() > status_of(host, keeper)["submitted_at"] + 2)
    refusal = host.refuses("extend", short.id, "--for", "3h")
    assert refusal.strip().endswith("(big), for whom its devices are kept; ask for at most 2h")
    host.admit("extend", short.id, "--for", "1h")
    host.admit("cancel", keeper)


def test_a_job_on_another_host_is_extended_on_every_host_that_has_it(make_lab):
    lab = make_lab()
    command = "--on=any", "--retries=1", "--time-limit=1h", "--", *job(until="never")
    running = becomes(lab.login, job_id := submit(lab.login, *command), "running")
    assert "a time limit of 3h" in lab.login.admit("extend", job_id, "--for", "2h").err
    (there,) = (host for host in lab.hosts if host.name == running["host"])
    assert there.scan().held[0].request.time_limit == 3 * 3600
    assert status_of(lab.login, job_id)["asked_for"].endswith("--time-limit 3h")
    lab.login.admit("cancel", job_id)
