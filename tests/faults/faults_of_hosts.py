"""Faults of the driver and of a host's folders, and people who don't use admit."""

import contextlib
import math
import os
import time

from admit.gpu.simulator.contexts import contexts_on, open_context
from faults import disk
from faults.history import Unfit

GPU_IS_LOST = 15
_MIG_LAYOUTS = ('["3g.40gb", "3g.40gb"]', '["1g.10gb", "2g.20gb", "1g.10gb"]')
DRIVER_REFUSES = "NVIDIA driver|no MIG instance"
"""A card that does not answer shows no instances."""


def mig_machine(layout):
    instances = "[]" if layout is None else _MIG_LAYOUTS[layout % len(_MIG_LAYOUTS)]
    return f"[[gpu]]\ncount = 2\n[[gpu]]\nmig = {instances}\n"


def card_lost(strike):
    host, index = strike.rng.choice(strike.site.hosts), strike.rng.randrange(2)
    uuid = host.uuids[index]
    lost = f"gpu = {index}\nerror = {GPU_IS_LOST}"
    with strike.landed(), _driver_fault(strike, host, lost), _unfit(strike, [uuid], "lost"):
        strike.last(1)


def driver_hung(strike):
    host = strike.rng.choice(strike.site.hosts)
    with strike.landed(refuses=DRIVER_REFUSES), _driver_fault(strike, host, 'delay = "11s"'):
        strike.last()


def driver_slow(strike):
    host = strike.rng.choice(strike.site.hosts)
    with strike.landed(), _driver_fault(strike, host, 'call = "nvmlDevice"\ndelay = "10ms"'):
        strike.last(2)


def memory_lingers(strike):
    host = strike.rng.choice(strike.site.hosts)
    with strike.landed():
        host.set_machine(strike.site.cards.replace("[[gpu]]\n", '[[gpu]]\nlinger = "1200ms"\n'))
        strike.last(2)
        host.set_machine(strike.site.cards)


def driver_crashes_the_helper(strike):
    host, where = strike.rng.choice(strike.site.hosts), strike.rng.choice(["", "gpu = 1"])
    with (
        strike.landed(refuses=DRIVER_REFUSES),
        _driver_fault(strike, host, f"crash = true\n{where}"),
    ):
        strike.last()


def outsider_on_a_card(strike):
    host = strike.rng.choice(strike.site.hosts)
    uuid = strike.rng.choice(host.uuids[:2])
    with strike.landed():
        context = open_context(host.folder / "ctx", uuid, 1 << 30)
        with _unfit(strike, [uuid], "in outside use"):
            strike.last(1)
        os.close(context)


def mig_sliced_anew(strike):
    """As with nvidia-smi, the old instances go before the new ones come."""
    site, (host,) = strike.site, strike.site.hosts
    old = [uuid for uuid in host.uuids if uuid.startswith("MIG-")]
    with strike.landed(refuses="MIG instance"):
        host.set_machine(mig_machine(None))
        strike.history.unfit.append(gone := Unfit(old, "sliced away", time.time()))
        strike.last()
        site.mig_layout += 1
        site.cards = mig_machine(site.mig_layout)
        for earlier in strike.history.unfit:  # a shape that returns has its old UUID
            if earlier is not gone and earlier.why == gone.why and earlier.end == math.inf:
                earlier.end = time.time()
        host.set_machine(site.cards)


def claim_folder_full(strike):
    host = strike.rng.choice(strike.site.hosts)
    with strike.landed(refuses="No space left"), disk.full(host.lock_dir):
        strike.last()


def lasting_folder_full(strike):
    """It may refuse a booking, but no job."""
    with strike.landed(), disk.full(strike.rng.choice(strike.site.hosts).lasting_dir):
        strike.last(1)


def claim_folder_read_only(strike):
    host = strike.rng.choice(strike.site.hosts)
    with strike.landed(refuses="Permission denied"), disk.read_only(host.lock_dir):
        strike.last()


def claim_file_deleted(strike):
    """Under a job that NVML shows: until the claim is back, nothing else may be guarding it."""

    def claims():
        for run, ask in strike.log.running():
            for host in strike.site.hosts if ask.site == strike.site.name and not ask.share else ():
                on_card = [contexts_on(host.folder / "ctx", uuid) for uuid in run.uuids]
                if all(any(c.alive and c.pid == run.pid for c in found) for found in on_card):
                    yield from host.lock_dir.glob(f"{run.lease}.*.hold")

    if claim := strike.find(lambda: list(claims())):
        with strike.landed():
            claim.unlink(missing_ok=True)


@contextlib.contextmanager
def _driver_fault(strike, host, lines):
    host.set_machine(f"{strike.site.cards}[[fault]]\n{lines}\n")
    yield
    host.set_machine(strike.site.cards)


@contextlib.contextmanager
def _unfit(strike, uuids, why):
    strike.history.unfit.append(unfit := Unfit(uuids, why, time.time()))
    yield
    unfit.end = time.time()


DRIVER = [
    card_lost,
    driver_hung,
    driver_slow,
    memory_lingers,
    driver_crashes_the_helper,
    outsider_on_a_card,
]
