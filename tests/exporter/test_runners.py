"""Submitted jobs and their runners, in `admit status` and the metrics."""

import contextlib
import io
import os
import time
from dataclasses import replace

from rich.console import Console

from admit.claims import notices
from admit.cli.render.status import render_status
from admit.machine.machine import Machine
from admit.model.runner_notice import RunnerNotice
from admit.store.jobs import JobStore
from admit.util.users import current_user
from admit.views import describe
from admit.views.schema import HostStatus, RunnerStatus, Status
from support import until
from support.plain import gpu, holder, waiter

JOB, OTHER_JOB = "aaaaaaaaaaaa", "bbbbbbbbbbbb"
ME = current_user()


def opened(host, redis=None):
    return Machine(host.settings(redis_url=redis and redis.url))


def post_in_folder(machine, notice, age):
    notices.post(machine.folder, notices.RUNNER, notice)
    os.utime(f"{machine.folder.path}/{notice.id}.runner", (time.time() - age,) * 2)


def post_in_redis(machine, notice, age):
    JobStore(machine.connection, notice.user).beat(notice, "")
    client, key = machine.connection.client, machine.connection.keys.runners
    written, _, rest = client.hget(key, notice.id).partition(" ")
    client.hset(key, notice.id, f"{int(written) - age * 1000} {rest}")


def counts(status):
    return [(r["host"], r["user"], r["queued"], r["silent"]) for r in status["runners"]]


def drawn(status, **options):
    console = Console(file=io.StringIO(), width=1000, **options)
    console.print(render_status(status))
    return console.file.getvalue()


def test_a_killed_runner_shows_as_silent_until_its_user_restarts_it(make_host, redis, export):
    host = make_host(1, redis)
    exporter = export(host)
    host.hold("in-the-way")
    ids = [host.admit("submit", "--", "true").out.strip() for _ in range(3)]
    exporter.shows(lambda s: s.value("admit_submitted_jobs", state="queued") == 3)
    assert exporter.shows(lambda s: s.value("admit_queue_waiters") == 3)
    until(lambda: [(w["job"], w["count"]) for w in host.status("--all")["queue"]] == [(ids[0], 3)])

    (runner,) = (process for process in host.processes() if process.name() == "admit-runner")
    runner.kill()
    scrape = exporter.shows(lambda s: s.value("admit_runner_silent", user=ME))
    assert scrape.value("admit_submitted_jobs", user=ME, state="queued") == 3
    # Its own user's `admit status` would restart it.
    onlooker = {"ADMIT_SIMULATE_USER": "onlooker", "ADMIT_STATE_DIR": host.folder / "onlooker"}
    for scope in ([], ["--all"]):
        assert counts(host.status(*scope, env=onlooker)) == [(host.name, ME, 3, True)]

    host.admit("jobs")
    exporter.shows(lambda s: s.value("admit_runner_silent", user=ME) == 0)
    host.finish("in-the-way")
    host.admit("wait", *ids)
    exporter.shows(lambda s: not s.find("admit_runner_silent"))


def test_a_host_shows_the_fresher_notice_of_each_of_its_own_runners(make_host, redis, export):
    host = make_host(redis=redis)
    cut_off, rebooted, far = (
        RunnerNotice("1" * 12, host.name, queued=5, running=1, user=ME),
        RunnerNotice("2" * 12, host.name, queued=40, user="zoe\x1b[2J"),
        RunnerNotice("3" * 12, "node9", queued=7, user="vision"),
    )
    with opened(host, redis) as machine:
        post_in_redis(machine, replace(cut_off, queued=9), age=600)
        post_in_folder(machine, cut_off, age=-600)  # so that it stays fresh throughout
        post_in_redis(machine, rebooted, age=3600)
        post_in_redis(machine, far, age=60)
        exporter = export(host)

        here = [(host.name, ME, 5, False), (host.name, rebooted.user, 40, True)]
        assert counts(host.status()) == here
        assert counts(host.status("--all")) == [
            (host.name, ME, 9, True),
            here[1],
            ("node9", "vision", 7, True),
        ]
        assert "zoe\\x1b[2J submitted to node0: 40 queued" in host.admit("status").out
        scrape = exporter.shows(lambda s: len(s.find("admit_runner_silent")) == 2)
        jobs = {
            (s.labels["user"], s.labels["state"]): s.value
            for s in scrape.find("admit_submitted_jobs")
            if s.value
        }
        assert jobs == {(ME, "queued"): 5, (ME, "running"): 1, ("zoe\\x1b[2J", "queued"): 40}
        assert scrape.value("admit_runner_silent", user=ME) == 0
        assert 3600 <= scrape.value("admit_runner_silence_seconds", user="zoe\\x1b[2J") < 3700

        JobStore(machine.connection, rebooted.user).leave(rebooted.id)
        exporter.shows(lambda s: len(s.find("admit_runner_silent")) == 1)


def test_a_waiter_counts_as_the_jobs_that_it_stands_for(host, export):
    claim = waiter([gpu(0)]).changed(candidates=tuple(host.uuids), job=JOB, count=100)
    with opened(host) as machine, contextlib.closing(machine.folder.post(claim)):
        (shown,) = host.status()["queue"]
        assert (shown["id"], shown["job"], shown["count"]) == (claim.id, JOB, 100)
        scrape = export(host).shows(lambda s: s.value("admit_queue_waiters"))
    assert scrape.value("admit_queue_waiters") == scrape.value("admit_queue_user_waiters") == 100


def test_tables_name_jobs_by_the_id_that_their_users_know():
    lease = holder([gpu(0)], job=OTHER_JOB)
    many, plain = waiter([gpu(0)]).changed(host="node1", job=JOB, count=100), waiter([gpu(0)])
    hosts = [HostStatus("node1", False, describe.devices([gpu(0)], [lease], {}), 1.0, False)]
    queue = [describe.waiter(claim, None, None) for claim in (many, plain)]
    table = drawn(Status(hosts, queue))
    assert table.startswith("node1: 0 of 1 free, 101 waiting")
    assert [word in table for word in (OTHER_JOB, JOB, plain.id)] == [True] * 3
    assert [word in table for word in (lease.id, many.id)] == [False] * 2
    assert table.count("more like it") == table.count("wants 1 GPU and 99 more like it") == 1


def test_a_job_on_offer_is_one_row_with_the_reason_that_its_hosts_share():
    def table(*copies):
        claims = [waiter([gpu(0)]).changed(host=h, job=JOB, count=n) for h, n, _ in copies]
        queue = [describe.waiter(c, why, None) for c, (*_, why) in zip(claims, copies, strict=True)]
        title, *_, row = drawn(
            Status([HostStatus("n", False, [], 1.0, False)] * 2, queue)
        ).splitlines()
        return title.rpartition(", ")[2], row.partition("wants 1 GPU ")[2]

    assert table(("n10", 1, "full"), ("n2", 1, "full"), ("n3", 1, "drained")) == (
        "1 waiting",
        "on n2, n3 or n10",
    )
    assert table(*((f"n{number}", 1 + number % 2, "quota") for number in range(8))) == (
        "about 2 waiting",
        "on n0, n1 or 6 more and 1 more like it (quota)",
    )


def test_a_silent_runner_is_red_names_the_fix_and_is_never_crowded_out():
    alive = [RunnerStatus("speech", f"node{number}", 1, 2, 0.5, False) for number in range(40)]
    status = Status([], [], [*alive, RunnerStatus("vision", "node99", 12, 0, 300.0, True)])
    silent, first_alive, *_, last = drawn(status).splitlines()[2:]
    assert silent == (
        "vision submitted to node99: 12 queued, 0 running; the runner has been silent for 5m. "
        "To restart it, vision runs `admit jobs` there, or on a host that reaches it by SSH"
    )
    assert first_alive == "speech submitted to node0: 1 queued, 2 running"
    assert last == "and 11 more runners; --json lists all"
    lines = drawn(status, force_terminal=True, color_system="standard", no_color=False).splitlines()
    assert ["31m" in line for line in lines[2:4]] == [True, False]
