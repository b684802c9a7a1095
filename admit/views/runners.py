"""The runners of submitted jobs, from the notices that they post."""

from collections.abc import Iterable

from admit.claims import notices
from admit.machine.machine import Machine
from admit.model.runner_notice import RunnerNotice
from admit.views.schema import RunnerStatus


def local_runners(machine: Machine, in_redis: Iterable[RunnerNotice]) -> list[RunnerStatus]:
    """This host's runners, each by the fresher of its notices in the claim folder and in Redis.

    Either may be the only true one: a reboot empties the folder, and an outage stops Redis's.
    """
    found = notices.read_all(machine.folder, notices.RUNNER, RunnerNotice)
    found += (notice for notice in in_redis if notice.host == machine.settings.host)
    oldest_first = sorted(found, key=lambda notice: notice.silent_seconds, reverse=True)
    runners = map(describe_runner, {notice.id: notice for notice in oldest_first}.values())
    return sorted(runners, key=lambda runner: (runner.user, runner.host))


def describe_runner(notice: RunnerNotice) -> RunnerStatus:
    return RunnerStatus(
        user=notice.user,
        host=notice.host,
        queued=notice.queued,
        running=notice.running,
        silent_seconds=round(notice.silent_seconds, 3),
        silent=notice.is_silent,
    )
