"""Which host runs the job of `admit run --on`, and which decline."""

import socket
import sys
import urllib.request

import psutil
import pytest

from admit.attach.choosing import CPU, GPU, Readiness, host_to_start
from support import free_port, until
from support.host import ADMIT
from support.project import Project, long_unused_snapshot

RUN = "run", "--on", "any"
WHERE = "sh", "-c", "echo $ADMIT_HOST $ADMIT_GPU_COUNT"


@pytest.mark.parametrize(
    ("ready", "chosen"),
    [
        ((None, None), None),
        ((None, GPU), "b"),
        ((GPU, GPU), "a"),
        ((CPU, None), None),
        ((CPU, GPU), "b"),
        ((CPU, CPU), "a"),
    ],
)
def test_the_cpu_is_taken_only_once_every_host_has_given_up(ready, chosen):
    by_host = {host: Readiness(ready_on=on) for host, on in zip("ab", ready, strict=True)}
    assert host_to_start(by_host) == chosen


def wait_on_all(lab, *arguments):
    for number, host in enumerate(lab.hosts):
        host.hold(f"holder{number}", "-n", "all")
    process = lab.login.start(*RUN, *arguments, *WHERE)
    for host in lab.hosts:
        process.says(f"{host.name}: ")
    return process


def test_it_runs_once_on_the_host_that_frees_first(make_lab):
    lab = make_lab(3)
    process = wait_on_all(lab)
    until(lambda: sum(w.wait.may_keep for h in lab.hosts for w in h.scan().waiters) == 1)
    lab.hosts[1].finish("holder1")
    assert (process.ends(), process.out) == (0, "node1 1\n")
    until(lambda: not any(host.scan().waiters for host in lab.hosts))


def test_only_four_hosts_say_why_it_waits_and_then_the_one_that_gets_it(make_lab):
    lab = make_lab(5)
    for host in lab.hosts:
        host.hold("holder")
    process = lab.login.start(*RUN, *WHERE).says("it waits on more hosts too")
    (unheard,) = (host for host in lab.hosts if f"{host.name}: " not in process.err)
    unheard.finish("holder")
    assert (process.ends(), process.out) == (0, f"{unheard.name} 1\n")
    assert f"{unheard.name}: " in process.err


def test_of_hosts_that_are_all_free_only_one_runs_it(make_lab):
    lab = make_lab(3)
    lab.hosts[0].admit(*RUN, "sh", "-c", f"echo ran >> {lab.login.folder}/runs")
    for host in lab.hosts:
        host.assert_clean()
    assert (lab.login.folder / "runs").read_text() == "ran\n"


def test_this_host_needs_no_sshd(make_lab):
    here, other = (lab := make_lab(2)).hosts
    other.hold("holder")
    lab.network.stop(here)
    assert here.admit(*RUN, *WHERE).out == "node0 1\n"


@pytest.mark.parametrize("words", [["ID"], ["--mine", "--queued"], ["sh"]])
def test_one_cancel_ends_the_wait_on_every_host(make_lab, words):
    process = wait_on_all(lab := make_lab(2))
    (waiter,) = lab.hosts[0].scan().waiters
    done = lab.hosts[0].admit("cancel", *(waiter.job if word == "ID" else word for word in words))
    assert f"asked {waiter.id} to end" in done.err, "another host would take a TTL to hear"
    assert process.ends() == 125
    assert "the wait was cancelled by" in process.err
    until(lambda: not any(host.scan().waiters for host in lab.hosts))


def test_only_one_host_preempts_for_it(make_lab):
    lab = make_lab(2)
    guests = [host.hold("guest", "--preemptible") for host in lab.hosts]
    winner = int(lab.login.admit(*RUN, *WHERE).out[4])
    assert guests[winner].ends() == 124
    assert guests[1 - winner].poll() is None


def test_it_gives_up_or_falls_back_once_every_host_has(make_lab):
    lab = make_lab(2)
    for host in lab.hosts:
        host.hold("holder")
    refusal = lab.login.refuses(*RUN, "--no-wait", *WHERE, status=75)
    assert "node0: can't get 1 GPU now" in refusal
    assert "node1: can't get 1 GPU now" in refusal
    assert lab.login.admit(*RUN, "--no-wait", "--fallback", "cpu", *WHERE).out.endswith(" 0\n")


def test_a_host_that_is_down_is_named_and_passed(make_lab):
    lab = make_lab(2)
    lab.hosts[1].hold("holder")
    lab.network.stop(lab.hosts[0])
    process = lab.login.start(*RUN, *WHERE).says("not queued on node0: can't reach it")
    lab.hosts[1].finish("holder")
    assert (process.ends(), process.out) == (0, "node1 1\n")


def test_what_no_host_can_run_is_refused_in_one_line(login):
    assert "node0: command not found: 'pyhton'" in login.refuses(*RUN, "pyhton", status=127)
    assert "node0: " in login.refuses(*RUN, "-n", 3, "true")
    assert "--devices" in login.refuses(*RUN, "env", "CUDA_VISIBLE_DEVICES=1", "true", status=2)
    assert "--on and --in" in login.refuses(*RUN, "--in", "abcd", "true", status=2)
    assert "--port: '80 80' is not a port" in login.refuses(
        *RUN, "--port", "80 80", "true", status=2
    )
    assert "only under --port" in login.refuses(*RUN, "echo", "--port={port}", status=2)


def test_the_setting_on_is_not_for_run(login):
    assert (
        "node0" not in login.admit("run", "--fallback", "cpu", *WHERE, env={"ADMIT_ON": "any"}).out
    )


def test_a_host_whose_code_differs_declines_unless_it_is_live(make_lab, scratch):
    lab = make_lab(2)
    code = {"train.sh": "echo mine on $ADMIT_HOST"}
    mine = Project(scratch / "project", code)
    copies = [Project(host.folder / "checkout", code) for host in lab.hosts]
    for host, copy in zip(lab.hosts, copies, strict=True):
        far = f"mount --bind {copy.folder} {mine.folder} && exec {ADMIT} _attach"
        lab.network.stop(host)
        lab.network.start(host, f"ForceCommand exec unshare -rm sh -c '{far}'")
    copies[0].write({"train.sh": "echo other"})
    here, train = {"cwd": mine.folder}, ("sh", "train.sh")
    assert lab.login.admit(*RUN, *train, **here).out == "mine on node1\n"
    refusal = lab.login.refuses("run", "--on", "node0", *train, **here)
    assert "node0: train.sh differs from yours; " in refusal
    assert lab.login.admit("run", "--on", "node0", "--live", *train, **here).out == "other\n"

    lab.hosts[1].hold("holder")
    waiting = lab.login.start("run", "--on", "node1", *train, **here).says("is waiting")
    copies[1].write({"train.sh": "echo edited meanwhile"})
    lab.hosts[1].finish("holder")
    assert (waiting.ends(), waiting.out) == (125, "")
    assert "train.sh differs from yours" in waiting.err


def test_on_a_shared_disk_it_runs_an_edit_that_was_made_during_the_wait(login, host, scratch):
    project = Project(scratch / "project", {"train.sh": "echo first"})
    host.hold("holder", "-n", 2)
    waiting = login.start(*RUN, "sh", "train.sh", cwd=project.folder).says("is waiting")
    project.write({"train.sh": "echo second"})
    host.finish("holder")
    assert (waiting.ends(), waiting.out) == (0, "second\n")


def test_it_deletes_old_snapshots(login, scratch):
    old, project = long_unused_snapshot(login), Project(scratch / "project", {"train.sh": "true"})
    login.admit(*RUN, "sh", "train.sh", cwd=project.folder)
    assert not old.exists()


def test_a_port_here_reaches_the_jobs_server_and_only_from_loopback(login, host):
    (login.folder / "page").write_bytes(page := b"0123456789" * 300_000)
    server = sys.executable, "-u", "-m", "http.server", "-b", "127.0.0.1", "{port}"
    process = login.start(*RUN, "--port", port := free_port(), *server)
    until(lambda: "Serving" in process.out, what=lambda: process.err)
    assert f"localhost:{port} reaches its port " in process.err
    for _ in range(20):
        with urllib.request.urlopen(f"http://localhost:{port}/page") as reply:
            assert reply.read() == page
    listening = [
        c.laddr.ip for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"
    ]
    assert {"127.0.0.1"} <= set(listening) <= {"127.0.0.1", "::1"}


def test_a_server_that_is_not_up_yet_closes_the_connection(login):
    login.start(*RUN, "--port", port := free_port(), "sleep", 600).says("reaches")
    with socket.create_connection(("127.0.0.1", port), 30) as early:
        assert early.recv(1) == b""


@pytest.mark.parametrize("way", [RUN, ("run",)])
def test_a_port_in_use_is_refused_before_the_wait(login, way):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"can't listen on port {port}: " in login.refuses(*way, "--port", port, "true")


def test_here_the_port_is_the_one_that_was_named(host):
    process = host.admit(
        "run", "--port", port := free_port(), "sh", "-c", "echo {port} $ADMIT_PORT"
    )
    assert process.out == f"{port} {port}\n"
