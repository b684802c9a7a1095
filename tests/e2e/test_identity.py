"""A host's name, its clock and its claim folder can all change, or be another's too."""

import json
import shutil

import pytest
from exporter.harness import Exporter

from support import until

UBUNTU = {"ADMIT_HOST": "ubuntu"}
STEPPED_CLOCK = """
import os, time
real, step = time.time, os.path.join(os.path.dirname(__file__), "step")
time.time = lambda: real() + float(os.readlink(step))
"""


@pytest.fixture
def namesakes(make_host, redis):
    hosts = make_host("[[gpu]]", redis), make_host("[[gpu]]", redis)
    for host in hosts:
        host.env |= UBUNTU
    return hosts


def clock_of(host):
    """Returns a function that sets the host's wall clock so many seconds from the true one."""
    folder = host.folder / "clock"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(STEPPED_CLOCK)
    host.env["PYTHONPATH"] = folder

    def set_to(seconds):
        (folder / "next").symlink_to(str(seconds))
        (folder / "next").replace(folder / "step")

    set_to(0)
    return set_to


def test_namesakes_keep_their_own_reservations_and_drains(namesakes):
    one, other = namesakes
    one.admit("reserve")
    assert "no reservation" in other.refuses("release")
    assert "also called 'ubuntu'" in other.admit("doctor").out
    assert one.states() == ["leased"]
    one.admit("release")
    one.admit("drain")
    assert (one.states(), other.states()) == (["drained"], ["free"])


def test_namesakes_both_show_in_the_pool(namesakes):
    for host in namesakes:
        Exporter(host).after_cycles()

    def cards():
        hosts = namesakes[0].status("--all")["hosts"]
        return {host["host"].partition("~")[1]: host["devices"][0]["uuid"] for host in hosts}

    until(lambda: cards() == {"": namesakes[0].uuids[0], "~": namesakes[1].uuids[0]}, what=cards)


def test_a_renamed_host_keeps_its_drain_through_a_reboot(make_host, redis):
    host = make_host("[[gpu]]\ncount = 2", redis)
    host.admit("drain", "--devices", 1)
    shutil.rmtree(host.lock_dir)
    host.env["ADMIT_HOST"] = "renamed"
    assert host.states() == ["free", "drained"]
    host.admit("undrain", "--devices", 1)
    shutil.rmtree(host.lock_dir)
    assert host.states() == ["free", "free"]


def test_a_clock_that_steps_back_does_not_reorder_the_queue(make_host):
    host = make_host(1)
    set_clock = clock_of(host)
    host.hold("holder")
    host.wait_in_line("first")
    set_clock(-300)
    host.wait_in_line("second")
    host.finish("holder", "first", "second")
    assert host.running("first").start < host.running("second").start


def test_a_readers_clock_adds_no_gpu_hours(make_host, redis):
    host, reader = make_host(1, redis), make_host(1, redis)
    host.hold("job")
    clock_of(reader)(7200)
    assert 0 < json.loads(reader.admit("report", "--json").out)["total"]["leased_gpu_hours"] < 0.1


def test_a_waiter_takes_on_the_identity_of_a_new_claim_folder(make_host):
    host = make_host("[[gpu]]\ncount = 2")
    host.admit("drain")
    host.wait_in_line("waiter")
    [before] = host.scan().waiters
    host.lock_dir.rename(host.folder / "old claims")
    host.admit("undrain")
    host.running("waiter")
    host.admit("reserve")
    folders = {claim.folder for claim in host.scan().held}
    assert len(folders) == 1
    assert before.folder not in folders


def test_folders_made_for_lock_dir_serve_everyone_whatever_the_umask(host, users):
    nested = {"ADMIT_LOCK_DIR": host.folder / "lab/admit"}
    host.admit("run", "true", env=nested, user=users[0], umask=0o077)
    assert (host.folder / "lab").stat().st_mode & 0o055 == 0o055
    host.admit("run", "true", env=nested, user=users[1])
