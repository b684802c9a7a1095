"""A pool of many hosts, written into a real Redis by the calls that real processes make."""

import time
from dataclasses import replace

from admit.machine.machine import Machine
from admit.model.claim import DRAIN, EVERY_DEVICE, SHARED_TOKEN, Claim
from admit.model.device import Process
from admit.model.readings import KeptDevice, LeaseObservation, Readings, Stranger
from admit.model.request import parse_request
from admit.settings import Settings
from admit.store.fleet import Fleet
from admit.util.ids import new_id
from admit.util.units import GIB
from support.plain import gpu, holder, waiter

USERS = "vision", "language", "speech", "robotics", "biology"
JOBS = "resnet", "tune", "decode", "grasp", "fold", "eval", "pretrain"
LONG = 3600
"""No claim lapses, and no host goes silent, for so many seconds."""


class WrittenHost:
    """Eight free GPUs. Each method changes one, and `publish` reports them as an exporter would."""

    def __init__(self, machine, name):
        self.name, self._machine = name, machine
        self.devices = [gpu(index, uuid=f"GPU-{new_id()}-{index}") for index in range(8)]
        self._sightings, self._kept, self._strangers = [], [], []
        self._usual = {"host": name, "namespace": "default", "ttl": LONG}

    def lease(self, index, user, name, gibs=60, load=0.9, share=None, idle=None, age=5400):
        device, began = self.devices[index], time.time() - age
        claim = holder([device], user, name=name, since=began, started_at=began, **self._usual)
        if share:
            request, sizes = parse_request(share=f"{share}G"), (share * GIB,)
            claim = replace(claim, request=request, share_bytes=sizes, token=SHARED_TOKEN)
        assert self._machine.leases.commit(claim, [device.memory_total])
        pid = self._run(index, gibs, load)
        seen = LeaseObservation(claim.id, device.uuid, (pid,), None, idle, bool(idle))
        self._sightings.append(seen)
        return claim

    def intrude(self, index, user, program, strayed_from=None):
        pid = self._run(index, 9, 0.4)
        facts = user, program, 9 * GIB, time.time() - 600, strayed_from and strayed_from.id
        self._strangers.append(Stranger(self.devices[index].uuid, pid, *facts))

    def wait(self, user, name, reason="all 8 in use", keeps=None, age=1500):
        claim = waiter(self.devices, user, time.time() - age)
        claim = replace(claim, name=name, reason=reason, **self._usual)
        self._machine.leases.wait(claim, LONG, False)
        if keeps is not None:
            self._kept.append(KeptDevice(self.devices[keeps].uuid, claim.id))

    def drain(self, index, user, reason):
        terms = {"request": parse_request(devices=str(index)), "devices": (EVERY_DEVICE,)}
        claim = Claim(new_id(), DRAIN, user, self.name, since=time.time(), reason=reason, **terms)
        self._machine.registry.drain(claim)

    def break_card(self, index):
        self.devices[index] = gpu(index, uuid=self.devices[index].uuid, fault="fallen off the bus")

    def publish(self, fresh_for=LONG):
        seen = {"kept": tuple(self._kept), "strangers": tuple(self._strangers)}
        readings = Readings(self.name, tuple(self.devices), tuple(self._sightings), **seen)
        Fleet(self._machine.connection).publish(replace(readings, fresh_for=fresh_for))

    def _run(self, index, gibs, load):
        device = self.devices[index]
        process = Process(1000 + 10 * index + len(device.processes), gibs * GIB, name="python")
        self.devices[index] = replace(
            device,
            processes=(*device.processes, process),
            memory_used=device.memory_used + process.memory,
            utilization=load,
        )
        return process.pid


def writer(redis):
    return Machine(Settings(redis_url=redis.url))


def fill(redis, count, waiters=1):
    """Write hosts gpu1 and on. Most are full, every seventh has two free, and six have trouble."""
    with writer(redis) as machine:
        for number in range(1, count + 1):
            host = WrittenHost(machine, f"gpu{number}")
            for index in range(6 if number % 7 == 0 or number < 7 else 8):
                turn = number + index // (1 + number % 4)
                who = USERS[turn % len(USERS)], JOBS[turn % len(JOBS)]
                host.lease(index, *who, gibs=10 + turn * 13 % 65, load=0.3 + turn % 8 / 10)
            if number < 7:
                _add_trouble(host, number)
            for turn in range(waiters if number % 7 and number > 7 else 0):
                host.wait(USERS[(number + turn) % len(USERS)], "next", age=60 * number)
            host.publish(fresh_for=0 if number == 6 else LONG)


def _add_trouble(host, number):
    if number == 1:
        host.lease(6, "language", "notebook", load=0, idle=3 * 3600, age=4 * 3600)
        host.wait("robotics", "wide", "GPU 7 kept for it", keeps=7)
    elif number == 2:
        host.lease(6, "speech", "small", gibs=15, share=8)
        host.intrude(7, "guest", "blender")
    elif number == 3:
        host.intrude(6, "biology", "python", host.lease(7, "biology", "fold"))
        host.lease(6, "vision", "victim")
    elif number == 4:
        host.drain(6, "admin", "fan to be replaced")
        host.break_card(7)
    elif number == 5:
        host.lease(6, "vision", "eval")
