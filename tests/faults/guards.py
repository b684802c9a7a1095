"""Each guard, and the lines that take it out of a copy of the package."""

import shutil
from pathlib import Path

import admit

# Appended to the module that they change. `swap` fails if the guard has been renamed.
_SWAP = """
import os

def swap(owner, name, make):
    space = vars(owner) if owner else globals()
    replacement = make(space[name])
    setattr(owner, name, replacement) if owner else space.update({name: replacement})

"""


def _in_scripts(old, new):
    """Take a guard out of the Lua scripts, by changing their text as they are loaded."""
    scripts = Path(admit.__file__).parent.rglob("*.lua")
    assert any(old in path.read_text() for path in scripts), f"no script has {old!r} any more"
    return (
        "store/connection.py",
        "with_digest = lambda text: (text, hashlib.sha1(text.encode()).hexdigest())",
        'swap(None, "_script", lambda real: lambda name: '
        f"with_digest(real(name)[0].replace({old!r}, {new!r})))",
    )


REMOVALS = {
    "the lease": (
        "store/leases.py",
        'swap(Leases, "commit", lambda real: lambda *arguments: True)',
        'swap(Leases, "renew", lambda real: lambda *arguments: Renewal(0, ""))',
    ),
    "the claim": (
        "claims/folder.py",
        "def bookings_alone(scan):",
        "    held = {key: one for key, one in scan.holders.items() if one.claim.is_booking}",
        "    return replace(scan, holders=held)",
        'swap(ClaimFolder, "scan", lambda real: lambda *given, **named: '
        "bookings_alone(real(*given, **named)))",
    ),
    "the live check": (
        "planner/usage.py",
        'swap(None, "outside_use", lambda real: lambda *arguments: None)',
    ),
    "the reading after the lease": (
        "gpu/probe.py",
        'swap(Probe, "read", lambda real: lambda probe, skip=(): probe.devices or real(probe))',
    ),
    "the scan after the claim": (
        "admission/grant.py",
        'swap(None, "_still_right", lambda real: lambda *given: real(*given[:2], []))',
    ),
    "the check of a card's health": (
        "gpu/probe.py",
        'swap(Probe, "_broken", lambda real: lambda probe, index, _: real(probe, index, None))',
    ),
    "the job's copy of the lock": (
        "job/foreground.py",
        'swap(Supervisor, "start", lambda real: lambda job, command, environment, holder: '
        "(real(job, command, environment, None), holder.begin(job._job.pid)))",
    ),
    "the stand-in": (
        "admission/stand_in.py",
        'swap(None, "_SHELL", lambda real: "exit")',
    ),
    "going on without a renewal": (
        "admission/holder.py",
        'swap(Holder, "_renew", lambda real: lambda holder: real(holder) or os.killpg(0, 9))',
    ),
    "the renewal that restores": (
        "store/leases.py",
        'swap(Leases, "renew", lambda real: lambda *arguments: Renewal(0, ""))',
    ),
    "the mark of a release": (
        "store/keys.py",
        'swap(Keys, "released", lambda real: lambda keys, _: real(keys, os.urandom(6).hex()))',
    ),
    "all devices or none": (
        "planner/placement.py",
        'swap(None, "choose", lambda real: lambda claim, free, count: real(claim, free, 1))',
    ),
    "refusing the impossible": (
        "planner/selection.py",
        'swap(None, "eligible", lambda real: lambda request, pool, name: list(pool))',
    ),
    "the bell": (
        "claims/bell.py",
        'swap(None, "ring", lambda real: lambda path: None)',
    ),
    "the periodic look": (
        "model/timings.py",
        'swap(None, "FIRST_PAUSE", lambda real: 15.0)',
        'swap(None, "HEARTBEAT_SECONDS", lambda real: 15.0)',
    ),
    "the proof of death": (
        "machine/reconcile.py",
        'swap(None, "remove_ended", lambda real: lambda machine, posted: None)',
        'swap(None, "_reclaim", lambda real: lambda *arguments: False)',
    ),
    "passing a stopped waiter": (
        "model/timings.py",
        'swap(None, "UNRESPONSIVE_AFTER", lambda real: 3600.0)',
    ),
    "holding devices for the overdue": (
        "planner/queue.py",
        'swap(None, "is_overdue", lambda real: lambda *arguments: False)',
    ),
    "leaving the ending to the holder": (
        "manage/cancel.py",
        'swap(None, "end", lambda real: lambda machine, claim, force: '
        "str(os.kill(claim.processes.pid, 15)))",
    ),
    "clearing up": (
        "claims/folder.py",
        'swap(ClaimFolder, "remove_all_of", lambda real: lambda folder, claim_id: None)',
    ),
    "refusing a misreading": (
        "sweep/definition.py",
        'swap(None, "misreading_of_axis", lambda real: lambda axis: None)',
    ),
    "the exclusive attempt file": (
        "batch/runner/starter.py",
        "from unittest.mock import ANY\n"
        "from admit.batch.records.folder import JobFolder\n"
        'swap(None, "progress_of", lambda real: lambda attempt: ANY)\n'  # it sees the same file
        'swap(JobFolder, "begin_attempt", lambda real: lambda *given: real(*given) or True)',
    ),
    "the take in Redis": (
        "batch/runner/reporter.py",
        'swap(JobReporter, "take", lambda real: lambda *given: real(*given) or True)',
    ),
    "distrust of a missing record": _in_scripts(
        "if summary == '' then return end",
        "if summary == '' then return end "
        "if redis.call('EXISTS', job) == 0 then redis.call('HSET', job, 'sure', current) end",
    ),
    "distrust of another replication id": _in_scripts("master_replid:", "nothing:"),
    "the stamp on an offer": _in_scripts("quoted == stamps[i]", "quoted ~= ''"),
    "the stamp on a report": _in_scripts("stands ~= 'over' and stamp ~=", "stamp == '' and '' ~="),
    "answering only from a record": (
        "store/jobs.py",
        'swap(JobStore, "report", lambda real: lambda store, host, said: real(store, host, '
        "{i: said[i] or listed.summary for i, listed in store.read(said).items()} | "
        "{i: summary for i, summary in said.items() if summary}))",
    ),
    "a runner's questions": (
        "store/jobs.py",
        'swap(JobStore, "ask", lambda real: lambda store, hosts_by_job: None)',
    ),
    "repeating a lost cancel": (
        "batch/records/lookup.py",
        'swap(FoundJob, "has_unlisted_cancel", lambda real: False)',
    ),
    "holding offered jobs in an outage": (
        "batch/runner/verdicts.py",
        'swap(Facts, "may_take", lambda real: property(lambda facts: facts.redis_is_down or '
        "real.fget(facts)))",
    ),
    "restarting a dead runner": (
        "batch/hosts/launch.py",
        'swap(None, "revive", lambda real: lambda *given, **named: None)',
    ),
    "clearing up after a killed runner": (
        "batch/hosts/launch.py",
        'swap(RunnerLock, "has_file", lambda real: False)',
    ),
    "staying down at a shutdown": (
        "job/foreground.py",
        'swap(Supervisor, "has_been_terminated", lambda real: lambda *given, **named: False)',
    ),
    "the note of a start": (
        "batch/runner/verdicts.py",
        'swap(None, "decide", lambda real: lambda facts: real(replace(facts, has_rebooted=True)))',
    ),
    "giving a take back": (
        "batch/runner/reporter.py",
        'swap(JobReporter, "give_back", lambda real: lambda *given: None)',
    ),
    "hearing all hosts after a move": _in_scripts(
        "stands ~= 'open' and progress >= known", "progress > 0"
    ),
    "the snapshot": (
        "batch/commands/pinning.py",
        'swap(None, "_snapshot_for", lambda real: lambda *given: None)',
    ),
    "the hook": (
        "snapshot/hook/view.py",
        'swap(View, "leads", lambda real: lambda *given, **named: False)',
    ),
    "holding a job for a changed script": (
        "snapshot/obstacles.py",
        'swap(None, "obstacles", lambda real: lambda *given: [])',
    ),
    "seeing its own writes": (
        "snapshot/hook/view.py",
        'swap(View, "may_be_own", lambda real: lambda *given: False)',
    ),
    "passing writes on": (
        "batch/runner/backlog.py",
        'swap(Backlog, "written_before", lambda real: lambda *given: ())',
    ),
    "a job's own limits": (
        "batch/records/conditions.py",
        'swap(None, "way_to", lambda real: lambda wanted: None)',
    ),
    "a runner for each hard limit": (
        "batch/records/conditions.py",
        'swap(None, "what_a_runner_needs", lambda real: lambda conditions: None)',
    ),
    "the same program": (
        "job/command.py",
        'swap(None, "find_programs", lambda real: lambda *given: ())',
    ),
    "the order of a retry": (
        "batch/commands/retrying.py",
        'swap(None, "_earlier_work", lambda real: lambda *given: {})',
    ),
    "a sweep's one version": (
        "sweep/continuity.py",
        'swap(None, "takes_new_code", lambda real: lambda *given: True)',
    ),
    "a sweep's first environment": (
        "sweep/continuity.py",
        'swap(None, "takes_new_environment", lambda real: lambda *given: True)',
    ),
    "keeping clear of a booking": (
        "planner/calendar.py",
        'swap(Booked, "bars", lambda real: lambda *given: False)',
    ),
    "a booking's hold once it has begun": (
        "planner/holdings.py",
        'swap(Holdings, "rivals", lambda real: lambda *given: '
        "[rival for rival in real(*given) if not rival.is_booking])",
    ),
    "the calendar in the scan after the claim": (
        "admission/grant.py",
        "def blind(machine, found):",
        "    scan = machine.folder.scan",
        "    machine.folder.scan = lambda **named: replace(scan(**named), booked=found.booked)",
        "    return machine",
        'swap(None, "take", lambda real: lambda machine, waiter, uuids, found, refused: real('
        "blind(machine, found), waiter, uuids, found, refused))",
    ),
    "the calendar's stamp on a lease": _in_scripts("known_stamp ~= 'any' and", "false and"),
    "giving way to a booking": (
        "planner/calendar.py",
        'swap(None, "due_to_yield", lambda real: lambda *given: None)',
    ),
    "refusing an overlap": (
        "planner/booking.py",
        'swap(Outlook, "overlap", lambda real: lambda *given: None)',
    ),
    "the lasting folder": (
        "settings.py",
        'swap(Settings, "lasting_folder", lambda real: property(lambda given: given.lock_dir))',
    ),
    "a booking's last version": (
        "model/booking.py",
        'swap(None, "is_later", lambda real: lambda version, other: other is None or '
        "(not version.ended and (bool(other.ended) or real(version, other))))",
    ),
    "the supervisor outliving the runner": (
        "batch/runner/supervisor.py",
        "import ctypes",
        "tie_to_runner = lambda: ctypes.CDLL(None).prctl(1, signal.SIGKILL)",
        'swap(Supervision, "_run", lambda real: lambda *given: (tie_to_runner(), real(*given))[1])',
    ),
}


def package_without(guard, folder):
    """Returns the folder to put on PYTHONPATH."""
    return package_with(*REMOVALS[guard], folder=folder)


def package_with(module, *lines, folder):
    """Copy the package, with these lines at the end of one module."""
    package = folder / "patched/admit"
    shutil.copytree(Path(admit.__file__).parent, package)
    source = (package / module).read_text()
    (package / module).write_text(source + _SWAP + "\n".join(lines))
    return package.parent
