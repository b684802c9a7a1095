"""The runners of submitted jobs and the jobs that they hold, from the notices that they post."""

from collections.abc import Iterable

from admit.claims import notices
from admit.machine.machine import Machine
from admit.model.job import part_name
from admit.model.runner_notice import HeldJobs, RunnerNotice
from admit.util.host_names import natural_order
from admit.views.schema import HeldStatus, RunnerStatus


def local_notices(machine: Machine, in_redis: Iterable[RunnerNotice]) -> list[RunnerNotice]:
    """For each of this host's runners, the fresher of its notices in the claim folder and in Redis.

    Either may be the only true one: a reboot empties the folder, and an outage stops Redis's.
    """
    found = notices.read_all(machine.folder, notices.RUNNER, RunnerNotice)
    found += (notice for notice in in_redis if notice.host == machine.settings.host)
    oldest_first = sorted(found, key=lambda notice: notice.silent_seconds, reverse=True)
    return list({notice.id: notice for notice in oldest_first}.values())


def local_runners(machine: Machine, in_redis: Iterable[RunnerNotice]) -> list[RunnerStatus]:
    return describe_runners(local_notices(machine, in_redis))


def describe_runners(runners: Iterable[RunnerNotice]) -> list[RunnerStatus]:
    return [
        RunnerStatus(
            user=notice.user,
            host=notice.host,
            queued=notice.queued,
            running=notice.running,
            silent_seconds=round(notice.silent_seconds, 3),
            silent=notice.is_silent,
        )
        for notice in sorted(runners, key=lambda one: (natural_order(one.host), one.user))
    ]


def describe_held(runners: Iterable[RunnerNotice]) -> list[HeldStatus]:
    """The held jobs, oldest first. One that several hosts have is listed once, as is a sweep."""
    copies: dict[tuple[str, str], dict[str, HeldJobs]] = {}
    for runner in sorted(runners, key=lambda one: natural_order(one.host)):
        for held in runner.held_jobs:
            work = part_name(held.sweep) if held.sweep else held.job
            copies.setdefault((runner.user, work), {})[runner.host] = held
    found = [_held_status(user, by_host) for (user, _), by_host in copies.items()]
    return sorted(found, key=lambda held: (held.since, held.job))


def _held_status(user: str, by_host: dict[str, HeldJobs]) -> HeldStatus:
    held = max(by_host.values(), key=lambda copy: copy.count)
    return HeldStatus(
        job=held.job,
        user=user,
        name=held.name or None,
        wants=held.wants,
        hosts=list(by_host),
        count=held.count,
        since=held.since,
        after=list(held.after),
        after_count=held.after_count,
        begin_at=held.begin_at,
        cap=held.cap,
    )


def held_parts(machine: Machine) -> dict[tuple[str, str], list[str]]:
    """By a sweep's user and name, the hosts on which a part of it is held."""
    if machine.has_redis:
        from admit.store.jobs import read_runners

        runners = read_runners(machine.connection)
    else:
        runners = local_notices(machine, ())
    found: dict[tuple[str, str], list[str]] = {}
    for runner in runners:
        for held in runner.held_jobs:
            if held.sweep:
                found.setdefault((runner.user, held.sweep), []).append(runner.host)
    return found
