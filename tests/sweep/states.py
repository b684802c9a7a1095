"""A runner with no processes, whose every report a test makes by hand."""

from dataclasses import replace

from admit.machine.machine import Machine
from admit.model.sweep import Identity
from admit.settings import Settings
from admit.sweep.state.journal import Journal
from admit.sweep.state.local import LocalState
from admit.sweep.state.shared import SharedState
from admit.util.ids import new_id


class Puppet:
    def __init__(self, folder, redis, host, total=4, restart=False, requeue_after=60, earlier=()):
        self.settings = Settings(redis and redis.url, folder / "claims", host, state_dir=folder)
        self.machine, self.journal = Machine(self.settings), Journal(self.settings, "s")
        if redis:
            self.state = SharedState(self.machine, self.journal, requeue_after)
        else:
            self.state = LocalState(self.machine, self.journal)
        wanted = Identity("user1", "s", f"digest of {total}", total, 0)
        self.state.join(wanted, restart, None, [f"digest of {each}" for each in earlier])
        self.report = self.state.report

    def take(self):
        if attempt := self.report(take=new_id()).taken:
            self.journal.append(attempt)
        return attempt

    def end(self, attempt, state="done"):
        ending = {"done": "finished", "failed": "failed", "pending": "interrupted"}[state]
        self.journal.append(replace(attempt, state=state, ending=ending))

    def close(self):
        self.journal.close()
        self.machine.close()


def sweep_key(redis, part):
    (key,) = redis.client.keys(f"{redis.keys.prefix}sweep:*:{part}")
    return key


def end_hold(redis):
    """Skip the pause that follows a loss."""
    redis.client.hset(sweep_key(redis, "meta"), "held_until", 0)


def pass_time(redis, seconds):
    """As if others had gone on reporting for that long."""
    redis.client.hincrby(sweep_key(redis, "meta"), "clock", seconds * 1000)
