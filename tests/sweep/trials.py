"""Commands for trials, and reading what became of them."""

from collections import Counter

from support import until
from support.host import job


def sweep(count, *options, name="s", **job_options):
    """The arguments for `count` trials, each tagged with its number in the ledger."""
    command = job(tag="{trial}", **job_options)
    return ["sweep", "--name", name, "--count", count, *options, "--", *command]


def gated(gates, count, *options, **keywords):
    """Like `sweep`, but trial N runs until `gates.finish(N)`."""
    return sweep(count, *options, until=gates.folder / "{trial}.done", **keywords)


def shell(count, script, *options):
    return ["sweep", "--name", "s", "--count", count, *options, "--", "sh", "-c", script]


def started(host, count):
    """Wait until the host has started that many, and return their numbers."""
    until(lambda: len(host.ledger.runs()) >= count, what=host.ledger.runs)
    return [int(run.tag) for run in host.ledger.runs() if run.tag.isdigit()]


def times_run(*hosts):
    return Counter(int(run.tag) for host in hosts for run in host.ledger.runs())


def once_each(count):
    return Counter(range(count))


def status(host, name="s", **options):
    return host.status("--sweep", name, **options)


def counts(pending=0, running=0, done=0, failed=0):
    return {"pending": pending, "running": running, "done": done, "failed": failed}


def reaches(host, **expected):
    until(lambda: status(host)["counts"] == counts(**expected), what=lambda: status(host))
