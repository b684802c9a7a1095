"""`admit status` names whoever is on a card, fits a small terminal, and can be narrowed."""

import io
import re
import time
from dataclasses import replace

import pexpect
import pytest
from exporter.harness import Exporter
from rich.console import Console

import admit
from admit.cli.render.status import render_status
from admit.model.policy import Policy
from admit.planner.explanation import explain
from admit.planner.plan import plan
from admit.util.units import GIB
from admit.views import describe
from admit.views.schema import HostStatus, Status
from support import until
from support.host import ADMIT, job, playing
from support.plain import gpu, running, waiter


def table(host, *arguments, **options):
    return " ".join(host.admit("status", *arguments, **options).out.split())


def on_a_screen(status, width=80, height=24):
    console = Console(file=io.StringIO(), width=width, height=height, force_terminal=True)
    console.print(render_status(status), crop=False)
    return re.sub(r"\x1b\[[0-9;]*m", "", console.file.getvalue()).splitlines()


def test_outsiders_and_intruders_are_named_here_and_in_the_pool(make_host, redis):
    host = make_host(3, redis)
    host.env |= playing("admin")
    exporter, began = Exporter(host), time.time()
    victim = host.hold("victim", "--devices", 0, env=playing("vision"))
    unseen = 'export "$0=0"; exec "$@"'  # a choice of card that can't be told beforehand
    astray = "sh", "-c", unseen, "CUDA_VISIBLE_DEVICES", *job(tag="stray", work=600, gib=2)
    stray = host.start("run", "--devices", 1, "--name", "stray", *astray, env=playing("speech"))
    host.spawn(*job(tag="out", work=600), env=playing("guest") | {"CUDA_VISIBLE_DEVICES": 2})
    pids = host.running("stray").pid, host.running("out").pid

    for arguments in ((), ("--all",)):

        def strangers(arguments=arguments):
            hosts = host.status(*arguments)["hosts"]
            found = [device["strangers"] for h in hosts for device in h["devices"]]
            return list(map(len, found)) == [1, 0, 1] and found

        (intruder,), _, (outsider,) = until(strangers)
        assert [(s["pid"], s["user"], s["memory_used_bytes"]) for s in (intruder, outsider)] == [
            (pids[0], "speech", 2 * GIB),
            (pids[1], "guest", 4 * GIB),
        ]
        assert (intruder["strayed_from"], intruder["strayed_from_name"]) == (stray.id, "stray")
        assert outsider["strayed_from"] is None
        assert began - 2 < outsider["started_at"] < time.time()
        shown = table(host, *arguments)
        assert re.search(rf"intruder: speech python\S* 2G \d+s pid {pids[0]} strayed from", shown)
        assert re.search(rf"outside: guest python\S* 4G \d+s pid {pids[1]}", shown)
        assert f"admit {admit.__version__}" in shown
    assert [d["index"] for d in host.status("--user", "Speech ")["hosts"][0]["devices"]] == [0, 1]

    stray.says(f"{pids[0]}) on GPU 0, which vision (victim) holds")
    until(lambda: not any(p.ppid() in (stray.pid, victim.pid) for p in host.helpers()))
    assert (stray.poll(), stray.err.count("warning"), victim.err.count("warning")) == (None, 1, 0)
    exporter.stop()


@pytest.mark.parametrize(
    "loss", ["[[gpu]]\n[[fault]]\ngpu = 1\nerror = 15", ""], ids=["broken", "unlisted"]
)
def test_the_holder_of_a_lost_card_still_shows(make_host, loss):
    host = make_host("[[gpu]]\n[[gpu]]")
    holder, uuid = host.hold("train", "--devices", 1), host.uuids[1]
    host.set_machine(f"[[gpu]]\n{loss}")
    (lost,) = [device for device in host.devices() if device["leases"]]
    assert (lost["uuid"], lost["state"], lost["share_room_bytes"]) == (uuid, "unhealthy", 0)
    assert lost["index"] == (1 if loss else None)
    assert re.search(rf"1 of {2 if loss else 1} free.* train \d+s {holder.id} lost", table(host))
    host.python("import admit; assert None not in [device.index for device in admit.devices()]")


def test_the_filters_and_the_list_of_drains(make_host, redis):
    here, there = make_host(4, redis), make_host(1, redis)
    here.env |= playing("vision")
    here.hold("own", "--devices", 0, "--share", "10G")
    here.hold("other", "--devices", 1, env=playing("speech"))
    here.wait_in_line("next", "--devices", 1)
    here.admit("drain", "--devices", 3, "--reason", "new fan", env=playing("admin"))
    there.admit("drain", env=playing("admin"))  # with no exporter and no lease

    def left_by(*arguments):
        status = here.status(*arguments)
        indices = [device["index"] for device in status["hosts"][0]["devices"]]
        return indices, [waiting["name"] for waiting in status["queue"]]

    assert left_by("--mine") == ([0], ["next"])
    assert left_by("--user", "speech") == ([1], [])
    assert left_by("--free", "--host", here.name.upper()) == ([2], [])
    rooms = [device["share_room_bytes"] >> 30 for device in here.devices()]
    assert rooms == [69, 0, 79, 0]
    shown = table(here)
    assert "(room for 69G)" in shown
    assert re.search(rf"GPU 3 of {here.name} drained \d+s ago by admin: new fan", shown)
    assert re.search(
        "1 of 4 free, 1 waiting.* guest is on no device", table(here, "--user", "guest")
    )

    status = here.status("--host", there.name)
    assert [host["host"] for host in status["hosts"]] == [there.name]
    assert [(d["host"], d["devices"], d["user"]) for d in status["drains"]] == [
        (there.name, None, "admin")
    ]
    assert len(here.status("--host", f"{there.name}, {here.name}")["drains"]) == 2
    assert f"did you mean {there.name}?" in here.refuses(
        "status", "--host", f"{there.name}x", status=2
    )
    assert "contradict each other" in here.refuses("status", "--mine", "--free", status=2)
    assert "is empty" in here.refuses("status", "--user", " ", status=2)


def full_host(waiting, devices=None):
    """Eight jobs with long names and time limits, and a queue of several users."""
    devices, now = devices or [gpu(index) for index in range(8)], time.time()
    holders = [
        replace(
            running(n, at=now - 200_000, time_limit="3d"), name=f"finetune_llama_lr3e-4_seed{n}"
        )
        for n in range(8)
    ]
    queue = [
        replace(waiter(devices, user=f"user{n % 4}", since=now - 5000 + n), name="train.py")
        for n in range(waiting)
    ]
    found = plan(devices, holders + queue, Policy(), now)
    host = HostStatus("node1", False, describe.devices(devices, holders, {}), now, False, "0.2.0")
    reasons = [explain(found, claim, Policy(), now) for claim in found.queue]
    return Status([host], list(map(describe.waiter, found.queue, reasons, [now + 9000] * waiting)))


@pytest.mark.parametrize("waiting", [0, 4, 200])
@pytest.mark.parametrize("mixed", [False, True], ids=["one model", "two models"])
def test_a_full_host_with_a_queue_fits_80_by_24(waiting, mixed):
    devices = [gpu(n, name="NVIDIA L40S") if mixed and n else gpu(n) for n in range(8)]
    lines = on_a_screen(status := full_host(waiting, devices))
    assert len(lines) <= 22
    assert max(map(len, lines)) <= 80
    text = " ".join(" ".join(lines).split())
    for number, device in enumerate(status.hosts[0].devices):
        assert re.search(rf"seed{number} .*?{device.leases[0].id}", text)
    assert ("(all 8 in use; 2 ahead)" in text) == bool(waiting)
    listed = sum(entry.id in text for entry in status.queue)
    assert listed == waiting or f"and {waiting - listed} more" in text


def test_a_tall_terminal_loses_nothing():
    text = " ".join(" ".join(on_a_screen(full_host(4), height=60)).split())
    for words in ("finetune_llama_lr3e-4_seed7", "ends within", "2 ahead in the queue: user0 ("):
        assert words in text
    assert "Shortened" not in text


def test_a_reason_still_names_what_is_not_a_job():
    devices = [gpu(0), gpu(1), gpu(2), gpu(3, fault="needs a reset")]
    holders, claim = [running(n, user=f"user{n}") for n in range(3)], waiter(devices)
    reasons = plan(devices, [*holders, claim], Policy(), 2.0).reasons
    assert reasons[claim.id] == "GPU 0,1,2 in use; GPU 3 needs a reset"


def test_watch_says_when_there_is_more_than_fits(make_host):
    env = make_host(16).env | {"TERM": "xterm"}
    terminal = pexpect.spawn(ADMIT, ["status", "--watch"], env=env, dimensions=(10, 80), timeout=40)
    terminal.expect_exact("... 9 more lines")
    assert b"16 of 16 free" in terminal.before
    terminal.close(force=True)
