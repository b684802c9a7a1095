"""What the focused tests share."""

import contextlib
import os
import signal

from support import until

ONE_CARD, TWO_CARDS, THREE_CARDS = (f"[[gpu]]\ncount = {count}\n" for count in (1, 2, 3))
WAIT, FAIL = {"ADMIT_ON_OUTAGE": "wait"}, {"ADMIT_ON_OUTAGE": "fail"}
UNSEEN = {"warm_up": 600}
"""Options for a job that NVML never shows, and that runs until it is killed."""
SLACK_SECONDS = 4
ANY_USER = 61001 if os.geteuid() == 0 else None
"""One whom a folder's mode binds."""


def starts(host, tag, process, seconds=40):
    """Wait for a queued job to start, and fail at once if its admit ends instead."""
    until(lambda: host.ledger.runs(tag) or process.poll(), seconds, lambda: process.err)
    assert host.ledger.runs(tag), process.err
    return host.ledger.runs(tag)[0]


def starts_soon_after(host, tag, freed_at):
    """Check the promise that a freed device is in use within 3 s, by the next job's own log.

    The slack is for starting that job on a loaded machine.
    """
    gap = host.running(tag).start - freed_at
    assert 0 < gap < 3 + SLACK_SECONDS, f"the card stood free for {gap:.1f} s"


def finishes(host, tag, process):
    """Let a job end, and check that it got there unharmed."""
    host.finish(tag)
    assert process.ends() == 0, process.err
    assert "Traceback" not in process.err
    assert host.ledger.runs(tag)[0].end


def holds_lease(redis, process, seconds=40):
    def complaint():
        return f"it has no lease: {process.err}"

    until(lambda: process.id in redis.leases().values(), seconds, complaint)


@contextlib.contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)
