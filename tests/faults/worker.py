"""A long-lived user: it asks, works on what it gets, releases, and asks again.

Most rounds go straight through the acquire loop and keep their NVML helper, as a sweep does, which
makes a grant cheap. The rest go through `admit.acquire`. Its one argument is JSON: see `Worker`.
"""

import contextlib
import itertools
import json
import logging
import os
import random
import sys
import time
from dataclasses import dataclass

import admit
from admit.admission.request_context import RequestContext
from admit.admission.waiter import Waiter
from admit.gpu.simulator.contexts import open_context
from admit.gpu.simulator.machine import SimulatedMachine
from admit.machine.machine import Machine
from admit.model.request import parse_request
from admit.settings import load_settings
from faults import demand, history

_LIBRARY_SHARE = 0.04


@dataclass(eq=False)
class Worker(logging.Handler):
    client: str
    site: str
    seed: str
    mean_seconds: float
    mig: bool
    stop_file: str

    def work(self):
        logging.Handler.__init__(self)
        logging.getLogger("admit").addHandler(self)
        self._contexts = SimulatedMachine(os.environ["TEST_MACHINE"]).contexts
        rng = random.Random(self.seed)
        with Machine(load_settings(), self._hear, keep_helper=True) as self._machine:
            for number in itertools.count():
                if os.path.exists(self.stop_file):
                    return
                way = "acquire" if rng.random() < _LIBRARY_SHARE else "loop"
                wanted = demand.draw(rng, self.mean_seconds, self.mig)
                self._round(f"{self.client}.{number}", way, wanted)

    def handle(self, record):
        self._hear(record.getMessage())

    def _hear(self, message):
        self._queued |= " is waiting for " in message
        print(f"{time.time():.3f} {message}", file=sys.stderr, flush=True)

    def _round(self, tag, way, wanted):
        self._queued = False
        who = {"client": self.client, "site": self.site, "way": way}
        _log(ask={"tag": tag, "at": time.time(), **who, **wanted.facts})
        lease = self._by_library if way == "acquire" else self._by_loop
        try:
            with lease(wanted.options | {"name": tag}) as (lease_id, uuids):
                self._use(tag, lease_id, uuids, wanted)
        except admit.AdmitError as error:
            why = {"why": str(error), "had_queued": self._queued}
            _log(refusal={"tag": tag, "at": time.time(), **why})
            time.sleep(0.5)

    def _use(self, tag, lease_id, uuids, wanted):
        who = {"pid": os.getpid(), "uid": os.getuid(), "lease": lease_id}
        _log(key=tag, start=time.time(), tag=tag, uuids=uuids, **who)
        contexts = [open_context(self._contexts, uuid, 1 << 30) for uuid in uuids if wanted.visible]
        time.sleep(wanted.seconds)
        _log(key=tag, end=time.time())
        for context in contexts:
            os.close(context)

    @contextlib.contextmanager
    def _by_library(self, options):
        with admit.acquire(**options) as lease:
            yield lease.id, lease.uuids

    @contextlib.contextmanager
    def _by_loop(self, options):
        with Waiter(self._machine, parse_request(**options), RequestContext()) as waiter:
            holder = waiter.wait()
        holder.keep(lambda ending, why: os._exit(124))
        holder.begin(os.getpid())
        yield holder.claim.id, list(holder.claim.devices)
        holder.release("finished")


def _log(**entry):
    history.write(os.environ["TEST_LEDGER"], **entry)


if __name__ == "__main__":
    Worker(**json.loads(sys.argv[1])).work()
