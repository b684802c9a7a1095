"""Waits on a seeded trace, beside those of the same lab when its queues go by arrival."""

from replay import trace
from replay.lab import Lab

HOSTS, SEED = 4, 1
MOST_IDLE = 1.25
"""Taking turns has a price. By arrival, a burst of 8-GPU jobs follow each other on a host that was
emptied once. By recent use, others' small jobs come between them, and it is emptied again."""


def measure():
    jobs = trace.seeded(HOSTS, SEED)
    fair, by_arrival = (
        trace.measure(jobs, HOSTS, Lab(HOSTS, SEED, fair_share).run(jobs))
        for fair_share in (True, False)
    )

    def row(what, field, unit, most):
        ours, theirs = getattr(fair, field), getattr(by_arrival, field)
        figure = f"{ours:.1f}{unit}, {ours / theirs:.2f} times {theirs:.1f}{unit} by arrival"
        return what, figure, f"{most} times", ours <= most * theirs

    return [
        row("a first job's wait", "first_job_hours", " h", 0.5),
        row(f"the mean wait of {len(jobs):,} jobs", "mean_hours", " h", 1.0),
        row("GPU time idle while jobs waited", "idle_percent", "%", MOST_IDLE),
    ]
