"""A sweep across machines, through Redis."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from admit.errors import AdmitError, StoreDown
from admit.machine.machine import Machine
from admit.model import sweep as model
from admit.model.code import Code
from admit.model.sweep import CodeTerms, Identity, ReportReply, Ticket, TrialAttempt, TrialFailure
from admit.store.sweeps import SweepStore
from admit.sweep.state.base import BATCH, Membership, first_attempt
from admit.sweep.state.journal import Journal
from admit.util import records
from admit.util.ids import new_id
from admit.util.text import quoted


class SharedState:
    """A `SweepState` in Redis. It sends the journal's results, and again any that Redis loses."""

    def __init__(self, machine: Machine, journal: Journal, requeue_after: float) -> None:
        self._machine, self._journal = machine, journal
        self._host = machine.settings.host
        self._patience_ms = round(requeue_after * 1000)
        self._session, self._serial = new_id(), 0
        self._is_for_orphans = False

    def join(
        self,
        wanted: Identity,
        restart: bool,
        ticket: Ticket | None,
        earlier: Sequence[str],
        code: CodeTerms | None = None,
    ) -> int:
        journal, known = self._journal, self._journal.identity
        self._store = SweepStore(self._machine.connection, wanted.user, wanted.name)
        if ticket:
            wanted = replace(wanted, epoch=ticket.epoch)
        elif known and journal.is_of(wanted, earlier):
            wanted = replace(wanted, epoch=known.epoch)
        reply = self._store.join(
            identity=records.to_record(wanted),
            runner=journal.id,
            host=self._host,
            restart=restart,
            ticket_at=ticket and ticket.issued_at,
            earlier=" ".join(earlier),
            may_create=journal.is_of(wanted, earlier) or journal.is_empty or bool(ticket),
            has_results=not journal.is_empty,
            code=code and records.to_text(code.code),
            code_id=code and code.code.id,
            fingerprints=code and code.fingerprints,
            replaces=code and code.replaces,
        )
        if reply["verdict"] == "other_code":
            raise model.OtherCode
        if reply["verdict"] == "void":
            raise model.void_ticket()
        others = ", ".join(sorted(set(reply["others"]))[:5])
        if reply["verdict"] == "changed":
            raise model.Changed(wanted.name, reply["digest"] or (known.digest if known else ""))
        if reply["verdict"] == "busy":
            raise AdmitError(
                f"sweep {quoted(wanted.name)} is running on {others}",
                "leave out --restart to join it, or first end it with `admit cancel --sweep`",
            )
        if restart and others:
            self._machine.say(f"it has been restarted already, and runs on {others}; joining it")
        self._epoch = int(reply["epoch"])
        self._joined_at = reply["now"]
        self.extend(wanted, earlier)
        self._delivered = journal.result_count  # Redis corrects this if it has fewer
        return self._epoch

    def extend(self, wanted: Identity, earlier: Sequence[str]) -> None:
        identity = replace(wanted, epoch=self._epoch)
        self._journal.begin(identity, earlier)
        self._identity, self._earlier = identity, " ".join(earlier)

    def listen_for_the_end(self, ring: Callable[[], None]) -> None:
        self._store.listen_for_the_end(ring)

    def issue_ticket(self) -> Ticket:
        return Ticket(self._identity.epoch, self._joined_at)

    def take_hook(self, hook: str) -> bool:
        return self._store.take_hook(hook, self._identity.epoch, self._joined_at)

    def report(
        self,
        take: str | None = None,
        leaving: bool = False,
        code: Code | None = None,
        gave_up: tuple[TrialFailure, ...] = (),
    ) -> ReportReply:
        while True:
            # Read the running first, so that an attempt that ends meanwhile is not missed.
            running = self._journal.running
            results = self._journal.results(self._delivered, BATCH)
            reply = self._send(running, results, take, leaving, code, gave_up)
            if reply["verdict"] != "ok":
                return self._refused(reply)
            expected, self._delivered = self._delivered + len(results), reply["offset"]
            if len(results) < BATCH and self._delivered >= expected:
                return self._reply_from(reply)

    def membership(self) -> Membership:
        return Membership(self._earlier, self._joined_at, self._patience_ms / 1000)

    @staticmethod
    def of_orphans(machine: Machine, journal: Journal, membership: Membership) -> "SharedState":
        """A state that only reports, for a killed runner. That runner still counts as silent."""
        state = SharedState(machine, journal, membership.requeue_after)
        identity = journal.identity
        assert identity
        state._store = SweepStore(machine.connection, identity.user, identity.name)
        state._identity, state._delivered = identity, journal.result_count
        state._earlier, state._joined_at, _ = membership
        state._is_for_orphans = True
        return state

    def progress_of(self, trial: int) -> tuple[str, int]:
        found = self._store.attempts([str(trial)])
        return (found[0].state, found[0].number) if found else (model.PENDING, 0)

    def reopen_failed(self) -> int:
        return self._store.reopen_failed()

    def failures(self, most: int) -> list[TrialAttempt]:
        return self._store.failures(most)

    def _send(
        self,
        running: list[TrialAttempt],
        results: list[TrialAttempt],
        take: str | None,
        leaving: bool,
        code: Code | None,
        gave_up: tuple[TrialFailure, ...],
    ) -> records.Record:
        self._serial += 1
        return self._store.report(
            identity=records.to_record(self._identity),
            earlier=self._earlier,
            runner=self._journal.id,
            host=self._host,
            session=self._session,
            serial=self._serial,
            joined_at=self._joined_at,
            patience_ms=self._patience_ms,
            offset=self._delivered,
            results=list(map(records.to_record, results)),
            caught_up=len(results) < BATCH,
            running=list(map(records.to_record, running)),
            leaving=leaving,
            gave_up=records.to_text(model.GaveUp(gave_up)) if gave_up else None,
            for_orphans=self._is_for_orphans,
            take=records.to_record(first_attempt(0, take, self._host, code)) if take else None,
            code=code and records.to_text(code),
            code_id=code and code.id,
        )

    def _reply_from(self, reply: records.Record) -> ReportReply:
        counts = model.count_states(reply["total"], *(reply[state] for state in model.STATES[1:]))
        cancelled = reply["cancelled_at"] > self._joined_at
        return ReportReply(
            counts,
            available=bool(counts[model.PENDING]) and not reply["held"] and not reply["none_known"],
            taken=records.from_record(TrialAttempt, reply["taken"]) if "taken" in reply else None,
            superseded=list(reply["superseded"]),
            ended_by=f"the sweep was cancelled by {reply['cancelled_by']}" if cancelled else None,
            code=records.from_text(Code, reply.get("code")),
        )

    def _refused(self, reply: records.Record) -> ReportReply:
        if reply["verdict"] == "late":
            raise StoreDown("Redis got this machine's reports out of order")
        if reply["epoch"] > self._identity.epoch:
            why = "the sweep was restarted while this machine was silent"
            return ReportReply(model.count_states(self._identity.total), ended_by=why)
        raise AdmitError(
            f"Redis lost sweep {quoted(self._identity.name)}, and another has taken its name",
            "run this one under a new --name",
        )
