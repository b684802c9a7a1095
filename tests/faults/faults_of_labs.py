"""What happens in a lab: reboots, killed supervisors, cancels, homes, bad cards and clocks."""

import contextlib
import os
import re
import shutil
import time

import psutil

from faults import disk
from support.submitting import frozen, kill, spares, supervisors, terminate

_SECONDS_TO_SHUT_DOWN = 6


def orderly_reboot(strike):
    _reboot(strike, is_orderly=True)


def power_cut(strike):
    _reboot(strike, is_orderly=False)


def supervisor_killed(strike):
    hosts = strike.site.hosts
    if victim := strike.find(lambda: [p for h in hosts for p in supervisors(h) + spares(h)]):
        with strike.site.power, strike.landed(), contextlib.suppress(psutil.NoSuchProcess):
            victim.suspend()
            _until_stopped([victim])
            strike.history.unsupervised.update(_jobs_of([victim], only_begun=True))
            kill([victim])


def job_cancelled(strike):
    history = strike.history

    def latest():
        printed = list(history.printed_ids.items())[-12:]
        return [(history.asks[tag], i) for tag, i in printed if i and history.asks[tag].terms]

    if found := strike.find(lambda: [one for one in latest() if one[0].site == strike.site.name]):
        ask, job_id = found
        with strike.landed():
            history.cancelled_at.setdefault(job_id, time.time())
            assert "Traceback" not in (
                said := strike.site.command(ask.terms["origin"], "cancel", job_id).err
            ), said


def state_dir_away(strike):
    with strike.landed(), strike.rng.choice(strike.site.homes).away():
        strike.last(3)


def state_dir_refuses(strike):
    with strike.landed(), strike.rng.choice(strike.site.homes).refusing():
        strike.last(3)


def state_dir_full(strike):
    with strike.landed(), disk.full(strike.rng.choice(strike.site.homes).disk):
        strike.last(3)


def bad_card(strike):
    uuid = strike.rng.choice(strike.rng.choice(strike.site.hosts).uuids)
    mark = strike.crowd.log_path.with_suffix(f".bad-{uuid}")
    with strike.landed():
        mark.touch()
        strike.last(2)
        mark.unlink()


def clock_stepped(strike):
    with strike.landed():
        seconds = strike.rng.choice([0, 40, -40, 3600, -3600])
        strike.rng.choice(strike.site.homes).clock.set_off_by(seconds)


def _reboot(strike, is_orderly):
    """The host's users come back afterwards, and their next command starts the runner."""
    host, history = strike.rng.choice(strike.site.hosts), strike.history
    with strike.site.power, strike.crowd.leaving(host), strike.landed():
        if is_orderly:
            _until_stopped(processes := frozen(host))
            history.shut_down.update(_jobs_of(processes, only_begun=False))
            terminate(processes)
            deadline = time.monotonic() + _SECONDS_TO_SHUT_DOWN
            while host.processes() and time.monotonic() < deadline:
                time.sleep(0.2)
        while processes := frozen(host):
            _until_stopped(processes)
            history.unsupervised.update(_jobs_of(processes, only_begun=True))
            strike.log.note_power_cut(host.uuids)
            kill(processes)
        for path in host.lock_dir.iterdir():
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(
                missing_ok=True
            )


def _until_stopped(processes):
    deadline = time.monotonic() + 2
    for process in processes:
        with contextlib.suppress(psutil.Error):
            while process.status() not in ("stopped", "zombie") and time.monotonic() < deadline:
                time.sleep(0.005)


def _jobs_of(processes, only_begun):
    """The ids of the jobs that these processes supervise, by the files that they have open."""
    found = set()
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            is_supervisor = process.name() in ("admit-job", "admit-spare")
            for link in os.scandir(f"/proc/{process.pid}/fd") if is_supervisor else ():
                life = re.search(r"/attempts/(\w{12})\.\d+\.\d+$", os.readlink(link))
                if life and (link.stat().st_size or not only_begun):
                    found.add(life[1])
    return found


OF_POWER = [orderly_reboot, supervisor_killed, power_cut, supervisor_killed]
OF_PEOPLE = [job_cancelled, bad_card, job_cancelled, clock_stepped]
OF_HOMES = [state_dir_away, state_dir_refuses]
