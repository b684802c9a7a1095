"""Processes that NVML lists under a pid which tells nothing: 1, the host's, or an ended job's."""

import os
import time

import pytest

from admit.claims.attribution import attribute, pid_namespace
from admit.machine.strangers import unleased
from admit.model.device import Process
from admit.model.request import parse_request
from admit.planner.holdings import Holdings
from admit.util.units import GIB
from support.plain import gpu, holder

NO_SUCH_PID = 2**22 + 1


def leased(pids, age=600, **request):
    processes = tuple(Process(pid, 29 * GIB) for pid in pids)
    card = gpu(0, processes=processes, memory_used=29 * GIB * len(pids))
    lease = holder([card], request=parse_request(**request))
    facts = {"pid": os.getpid(), "pid_namespace": pid_namespace()}
    lease = lease.changed(started_at=time.time() - age, **facts)
    return attribute([card], [lease])[0], lease


@pytest.mark.parametrize(
    ("pids", "age", "intruders"),
    [
        ([1], 600, []),
        ([NO_SUCH_PID], 600, []),
        ([os.getpid(), NO_SUCH_PID], 1, []),
        ([os.getpid(), NO_SUCH_PID], 600, [NO_SUCH_PID]),
        ([os.getppid()], 1, [os.getppid()]),
    ],
    ids=["gVisor", "the host's pid", "the job before", "another container", "a live process"],
)
def test_who_is_an_intruder(pids, age, intruders):
    card, lease = leased(pids, age)
    assert [process.pid for process in unleased(card, [lease])] == intruders


@pytest.mark.parametrize(("pids", "taken"), [([1], 30), ([NO_SUCH_PID], 30), ([1, 1], 58)])
def test_a_share_counts_once_and_at_least_as_what_is_in_use(pids, taken):
    card, lease = leased(pids, share="30G")
    assert Holdings([card], [lease]).share_room(card.uuid) == card.capacity - taken * GIB
