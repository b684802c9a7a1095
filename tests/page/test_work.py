"""Real sweeps and submitted jobs, as `admit status` and the page tell of them."""

import json

from admit.util.users import current_user
from support import until
from support.submitting import submit

ME = current_user()


def sweep(name, script, count=20):
    return "sweep", "--name", name, "--count", count, "--", "sh", "-c", script


def states(host, *scope):
    return [(found["name"], found["state"]) for found in host.status(*scope)["sweeps"]]


def test_sweeps_that_crash_are_killed_or_are_cancelled_do_not_look_alive(
    make_host, any_redis, export, tab
):
    host, scope = make_host(1, any_redis), ["--all"] * bool(any_redis)
    host.admit(*sweep("crashed", "exit 3"), status=1)
    host.admit(*sweep("bad", "exit 1", count=2), status=1)
    cancelled = host.start(*sweep("cancelled", "test {trial} = 0 || sleep 600"))
    cancelled.says("trial 1 runs")
    host.admit("cancel", "--sweep", "cancelled")
    cancelled.ends()
    killed = host.start(*sweep("killed", "until test -e go; do sleep 0.1; done"))
    killed.says("trial 0 runs")
    until(lambda: host.status(*scope)["queue"])
    killed.kill()
    (host.folder / "go").touch()
    host.hold("in-the-way")
    host.start(*sweep("waits", "true")).says("waiting")

    expected = [
        ("waits", "running"),
        ("crashed", "gave_up"),
        ("killed", "stopped"),
        ("cancelled", "cancelled"),
        ("bad", "finished"),
    ]
    until(lambda: states(host, *scope) == expected, what=lambda: states(host, *scope))
    assert states(host) == expected
    assert [(name, host.status("--sweep", name)["state"]) for name, _ in expected] == expected
    listed = json.loads(host.admit("results", "--json").out)["sweeps"]
    assert {found["name"]: found["state"] for found in listed} == dict(expected)
    why = "failed at once on node0: trials 0-9 (exit status 3)"
    assert f"sweep crashed (gave up): 0 of 20 done, 20 left; {why}" in host.admit("status").out
    assert why in host.admit("status", "--sweep", "crashed").out

    tab.open(export(host).url + "/?host=NODE0.lab.example").fits(f"sweeps-{len(scope)}")
    assert tab.texts("#troubles p.top") == [
        f"{ME} sweep crashed gave up",
        f"{ME} sweep bad all failed",
    ]
    assert why in tab.text("#troubles")
    assert tab.texts("#queue .who") == [f"{ME} waits"]
    for text, start in zip(
        tab.texts("#sweeps li"),
        [
            "waits waiting 0 of 20 done · 20 pending",
            "crashed gave up 0 of 20 done · 20 left",
            "killed stopped 1 of 20 done · 19 left",
            "cancelled cancelled 1 of 20 done · 19 left",
            "bad finished 0 of 2 done · 2 failed",
        ],
        strict=True,
    ):
        assert text.startswith(f"{ME} {start}")

    again = host.start(*sweep("crashed", "exit 3")).says("waiting")
    again.terminate()
    again.ends()
    host.admit("cancel", "--sweep", "killed")
    assert {("crashed", "stopped"), ("killed", "cancelled")} <= set(states(host, *scope))


def test_a_job_on_offer_is_one_row_and_held_jobs_are_listed(make_lab, export, tab):
    lab = make_lab(3)
    for host in lab.hosts:
        host.hold(f"on-{host.name}")
    first, on = lab.hosts[0], ("--on", "node0,node1,node2")
    offered = submit(first, *on, "--name", "train", "--", "true")
    later = submit(first, *on, "--name", "tonight", "--begin", "+3h", "--", "echo", "hunter2")
    after = [submit(first, "--name", f"eval{n}", "--after", offered, "--", "true") for n in (9, 10)]

    def seen():
        status = first.status("--all")
        return len(status["queue"]), [
            (h["job"], h["count"], len(h["hosts"])) for h in status["held"]
        ]

    until(lambda: seen() == (3, [(later, 1, 3), (after[0], 2, 1)]), what=seen)
    assert "hunter2" not in first.admit("status", "--all", "--json").out
    assert [held["job"] for held in first.status("--host", "node2")["held"]] == [later]
    assert first.status("--all", "--user", "other")["held"] == []
    table = first.admit("status", "--all").out
    assert "1 waiting, 3 held" in table
    assert table.count("train wants 1 GPU on node0, node1 or node2") == table.count("train") == 1
    assert "tonight wants 1 GPU on node0, node1 or node2 (begins at " in table
    assert f"eval9 wants 1 GPU on node0 and 1 more like it (after {offered})" in table

    tab.open(export(first).url).fits("held")
    (row,) = tab.texts("#queue li")
    assert row.endswith(f"wants 1 GPU on node0, node1 or node2 {offered}")
    assert tab.texts("#held li") == [
        f"{ME} tonight begins in 3h wants 1 GPU on node0, node1 or node2 {later}",
        f"{ME} eval9 wants 1 GPU on node0 · and 1 more like it {after[0]} after {offered}",
    ]

    first.admit("cancel", later, offered)
    until(lambda: seen() == (0, []), what=seen)
