"""`admit _remote`: the far end of `ssh.Call`. It answers each JSON line on stdin.

An offer takes two lines. `check` says whether this host could run a submission's jobs, and `queue`
names the hosts that could, and queues them. If the caller goes away in between, none is left here.
A host that lacks their code says so to `check`, is sent it, and is asked again.
Someone waits for every offer, so any other operation imports what it needs for itself.
"""

import functools
import select
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, BinaryIO, NoReturn

import admit
from admit.batch.hosts.intake import Intake, check_folder
from admit.batch.hosts.pool import another_release, require_same_pool
from admit.batch.hosts.ssh import MAX_LINE_BYTES, refusal, reply
from admit.batch.records.conditions import conditions_on_arrival
from admit.batch.records.folder import JobFolder
from admit.errors import AdmitError
from admit.gpu.visible import VISIBLE
from admit.job.command import original_environment
from admit.job.environment import on_arrival, unpacked
from admit.machine.machine import Machine
from admit.model.claim import LEASE
from admit.model.job import FORMAT, JobInput, JobRecord, Offer
from admit.model.policy import Policy
from admit.util import records
from admit.util.records import Record

if TYPE_CHECKING:
    from admit.batch.commands.control import Copies
    from admit.batch.records.lookup import FoundJob, JobLookup
    from admit.batch.sweeps.trial_logs import TrialLogs
    from admit.snapshot.store import CodeStore


def serve(open_machine: Callable[[], Machine]) -> None:
    """Answer until stdin ends. A failure is a reply too, with admit's usual cause and fix."""
    far_end: _FarEnd | None = None
    while line := sys.stdin.buffer.readline(MAX_LINE_BYTES):
        try:
            far_end = far_end or _FarEnd(open_machine())
            reply(far_end.answer(records.loads(line)))
        except AdmitError as error:
            reply(refusal(error))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise AdmitError("that is no hand-over", "use `admit submit --on`") from None


class _FarEnd:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._intake: Intake | None = None
        self._said: list[str] = []
        machine.say = self._said.append

    @functools.cached_property
    def _lookup(self) -> "JobLookup":
        from admit.batch.records.lookup import JobLookup

        return JobLookup(self._machine)

    @functools.cached_property
    def _store(self) -> "CodeStore":
        from admit.snapshot.store import CodeStore

        return CodeStore(self._machine.settings)

    def answer(self, question: Record) -> Record:
        """Each operation is the method whose name is `_do_` and its own."""
        name = "code" if question["do"].startswith("code_") else question["do"]
        operation = getattr(self, f"_do_{name}", None)
        if question["format"] != FORMAT or not operation:
            raise another_release(question["version"])
        self._said.clear()
        return {**operation(question), "said": self._said}

    def _do_check(self, question: Record) -> Record:
        if question["version"] != admit.__version__:  # it might skip an option that it lacks
            raise another_release(question["version"])
        job, *_ = jobs = [records.from_record(JobRecord, record) for record in question["jobs"]]
        job_input = records.from_record(JobInput, question["input"])
        require_same_pool(self._machine, question)
        environment = on_arrival(unpacked(job_input.variables), original_environment())
        if question["reservation"]:
            from admit.manage.reservations import reservation_to_run_in

            environment.pop(VISIBLE, None)
            environment[LEASE] = reservation_to_run_in(self._machine, question["reservation"]).id
        JobFolder(self._machine.settings).require_present()
        check_folder(job)
        if job.snapshot and not self._store.has(job.snapshot.code.id):
            return {"lacks_code": True}
        conditions = job_input.conditions and conditions_on_arrival(job_input.conditions)
        policy = Policy(question["policy"]) if "policy" in question else None
        self._intake = Intake(self._machine, jobs, environment, job_input.stdin, conditions, policy)
        if not question["is_alone"]:
            self._intake.join_others()
        return records.to_record(self._intake.offer)

    def _do_code(self, question: Record) -> Record:
        from admit.batch.hosts import code_transfer

        return code_transfer.answer(self._store, question)

    def _do_queue(self, question: Record) -> Record:
        if not self._intake:
            raise ValueError("no job has been checked")
        self._intake.fit_folder()
        self._intake.queue([records.from_record(Offer, offer) for offer in question["offers"]])
        return {}

    def _do_keep_only(self, question: Record) -> Record:
        from admit.batch.hosts import offers

        offers.keep_only(self._lookup, question["jobs"], question["hosts"])
        return {}

    def _do_revive(self, question: Record) -> Record:
        from admit.batch.hosts.revival import revive_here

        revive_here(self._lookup)
        return {}

    def _do_record(self, question: Record) -> Record:
        job = self._own_job(question)
        given = self._lookup.folder.input(job.id)
        return {"job": records.to_record(job.record), "input": given and records.to_record(given)}

    def _do_check_update(self, question: Record) -> Record:
        if question["version"] != admit.__version__:  # it might skip an option that it lacks
            raise another_release(question["version"])
        self._copies(question).check()
        return {}

    def _do_make_update(self, question: Record) -> Record:
        self._copies(question).change(question["hosts"])
        return {}

    def _copies(self, question: Record) -> "Copies":
        from admit.batch.commands import control

        update = records.from_record(control.Update, question["update"])
        return control.Copies(self._lookup, self._own_job(question), update)

    def _do_job_report(self, question: Record) -> Record:
        from admit.batch.commands import job_report

        return job_report.answer(self._lookup, question)

    def _do_extend(self, question: Record) -> Record:
        from admit.batch.commands.extending import extend_here

        return {"limit": extend_here(self._lookup, question["id"], question["seconds"])}

    def _do_calendar(self, question: Record) -> Record:
        from admit.batch.hosts import booking

        return booking.answer(self._machine, question)

    def _do_log(self, question: Record) -> Record:
        from admit.batch.commands import logs

        job = self._own_job(question)
        wanted = records.from_record(logs.Wanted, question)
        log = logs.open_log(job, wanted, logs.Shown(*question.get("shown", ())))
        _send(log, question, lambda: logs.has_left(self._lookup, job))

    def _do_trial_log(self, question: Record) -> Record:
        from admit.model.sweep import TrialAttempt

        attempt = records.from_record(TrialAttempt, question["attempt"])
        trial_logs = self._trial_logs(question)
        _send(trial_logs.open(attempt), question, lambda: trial_logs.has_ended(attempt))

    def _do_trial_tails(self, question: Record) -> Record:
        from admit.model.sweep import TrialAttempt

        attempts = [records.from_record(TrialAttempt, record) for record in question["attempts"]]
        tails = self._trial_logs(question).tails(attempts, {})
        return {"tails": list(map(records.to_record, tails))}

    def _do_trial_details(self, question: Record) -> Record:
        from admit.model.sweep import TrialAttempt
        from admit.sweep.results import Detailer

        sweep = question["sweep"], question["total"], question["digest"]
        detailer = Detailer(self._machine, *sweep)
        attempts = (records.from_record(TrialAttempt, record) for record in question["attempts"])
        return {"details": [detailer.details(attempt.trial, attempt) for attempt in attempts]}

    def _trial_logs(self, question: Record) -> "TrialLogs":
        from admit.batch.sweeps.trial_logs import TrialLogs

        return TrialLogs(self._lookup, question["sweep"], question["total"])

    def _do_doctor(self, question: Record) -> Record:
        from admit.batch.commands.doctor import check_logout
        from admit.manage.doctor.examine import examine
        from admit.manage.doctor.findings import Findings

        def check_pool(machine: Machine) -> Findings:
            require_same_pool(self._machine, question)
            yield from ()

        findings = examine(self._machine, {"pool": check_pool, "logout": check_logout})
        host, version = self._machine.settings.host, admit.__version__
        return {"host": host, "version": version, "findings": list(findings)}

    def _own_job(self, question: Record) -> "FoundJob":
        from admit.batch.records.lookup import NoSuchJob

        job = self._lookup.find(question["job"])
        if not job.record:
            raise NoSuchJob(f"it has no record of {job.id}", "see `admit jobs` there")
        return job


def _send(log: BinaryIO, question: Record, has_ended: Callable[[], bool]) -> NoReturn:
    """Reply with any tail that is wanted, send the rest of the log as raw bytes, and exit."""
    from admit.batch.commands import logs

    wanted = records.from_record(logs.Wanted, question)

    def is_over() -> bool:
        caller_has_gone = bool(select.select([0], [], [], 0)[0])
        return caller_has_gone or has_ended()

    with log:
        tail = logs.read_tail(log, wanted)
        reply({"tail": tail and records.to_record(tail)})
        logs.copy(log, logs.writer(sys.stdout.buffer), is_over if wanted.follow else None)
    raise SystemExit
