"""The verdict on a storm. It reads only the history: never Redis, a claim or admit's own word.

Each rule yields a sentence for each breach.
"""

import math
import re
from collections import defaultdict

from faults import bookings

SHARE, SHARES_PER_CARD = "30G", 2
"""Every share in a storm is this large, on cards of 80G."""


def breaches_so_far(history):
    """Those that no later event can excuse."""
    of_jobs = *overlaps(history), *wrong_grants(history), *wrong_refusals(history)
    return [*of_jobs, *bookings.breaches_so_far(history)]


def breaches(history):
    """For a storm that is over."""
    return [*breaches_so_far(history), *lost_jobs(history), *unserved(history)]


def overlaps(history):
    present = defaultdict(list)
    for run in sorted(history.runs, key=lambda run: run.start):
        for uuid in run.uuids:
            here = present[uuid] = [r for r in present[uuid] if history.end_of(r) > run.start]
            here.append(run)
            room = SHARES_PER_CARD if all(history.asks[r.tag].share for r in here) else 1
            if len(here) > room and history.end_of(run) > run.start:
                yield f"overlap: {_names(here)} on {uuid} at {run.start:.3f}"


def wrong_grants(history):
    unfit_times = defaultdict(list)
    for unfit in history.unfit:
        for uuid in unfit.uuids:
            unfit_times[uuid].append(unfit)
    seen = set()
    for run in history.runs:
        ask = history.asks[run.tag]
        if len(set(run.uuids)) != ask.n:
            yield f"partial grant: {_names([run])} asked for {ask.n} and got {run.uuids}"
        may_repeat = ask.terms or (
            ask.way == "sweep" and ask.site != "solo"
        )  # Redis may forget one
        if run.tag in seen and not may_repeat:
            yield f"ran twice: {run.tag}"
        seen.add(run.tag)
        # Whatever it read, it read after it asked. A share may join others beside an outsider,
        # and use of a booked card may be its owner's own work.
        for unfit in (unfit for uuid in run.uuids for unfit in unfit_times[uuid]):
            excused = (ask.share or ask.within) and unfit.why == "in outside use"
            if unfit.start < ask.at and run.start < unfit.end and not excused:
                yield f"unfit device: {_names([run])} got one that was {unfit.why}"


def wrong_refusals(history):
    """A broken driver or folder may turn a newcomer away, but nobody who has joined the queue."""
    for refusal in history.refusals.values():
        ask = history.asks[refusal.tag]
        explained = any(
            fault.refuses and re.search(fault.refuses, refusal.why)
            for fault in history.faults
            if fault.site == ask.site and fault.start < refusal.at and ask.at < fault.end
        )
        if refusal.had_queued or not explained:
            what = "dropped from the queue" if refusal.had_queued else "refused with no cause"
            yield f"{what}: {refusal.tag} at {refusal.at:.3f}: {refusal.why}"


def lost_jobs(history):
    for run in history.runs:
        if history.end_of(run) == math.inf:
            yield f"lost job: {_names([run])} began at {run.start:.3f} and never finished"
    for run in history.terminated:
        copies = (other for other in history.runs if other.tag == run.tag)
        if all(copy in history.terminated for copy in copies):
            yield f"lost job: {_names([run])} was terminated, and no other copy finished"


def unserved(history):
    """Nothing excuses a job whose id has been printed."""
    started = {run.tag for run in history.runs}
    answered = started | history.refusals.keys() | history.given_up
    for ask in history.asks.values():
        if ask.terms:
            continue
        if job_id := history.printed_ids.get(ask.tag):
            if ask.tag not in started:
                yield f"forgotten: {ask.tag}, which was submitted at {ask.at:.3f} as {job_id}"
        elif ask.tag not in answered and ask.client not in history.kills:
            yield f"never served: {ask.tag}, which asked at {ask.at:.3f}"


def _names(runs):
    return " and ".join(f"{run.tag} ({run.lease})" for run in runs)
