"""The verdict on the jobs of `submitter.py`: what admit says of each, against the jobs' own log."""

from collections import defaultdict

_HEARD_WITHIN = 2.0
"""A job that is being cancelled may still reach its end."""


def breaches(history, told):
    """`told` has each job's entry in `admit jobs --json`, by id, once the storm is over."""
    runs = defaultdict(list)
    for run in sorted(history.runs, key=lambda run: run.start):
        runs[run.tag].append(run)
    tags = {job_id: tag for tag, job_id in history.printed_ids.items()}
    for tag, ask in history.asks.items():
        if not ask.terms:
            continue
        if job_id := history.printed_ids.get(tag):
            earlier = runs[tags.get(ask.terms["after"])]
            for breach in _of_one(history, ask.terms, job_id, runs[tag], earlier, told):
                yield f"{breach}: {tag} ({job_id}), {told.get(job_id, {}).get('reason')}"
        elif job_id is not None and runs[tag]:
            yield f"ran, and no id was printed: {tag}"


def _of_one(history, terms, job_id, runs, earlier, told):
    if not (status := told.get(job_id)) or status["state"] in ("queued", "running"):
        yield "forgotten"
        return
    state, endings = status["state"], [history.endings.get(run.lease) for run in runs]
    cut, lost = history.shut_down[job_id], history.unsupervised[job_id]
    cancelled_at = history.cancelled_at.get(job_id)
    if len(runs) > 1 + terms["retries"] and not terms["preemptible"]:
        yield f"started {len(runs)} times"
    if len(runs) > status["attempt"] and state != "cancelled":
        yield f"started {len(runs)} times, and is said to have {status['attempt']}"
    if state == "done" and endings[-1:] != ["finished"]:
        yield "said to be done, and is not"
    for place, run in enumerate(runs):
        is_denied = endings[place] == "finished" and (state != "done" or run is not runs[-1])
        was_told_to_end = cancelled_at and cancelled_at < run.end + _HEARD_WITHIN
        was_told_to_end = was_told_to_end or terms["preemptible"] or (cut and terms["saves"])
        if is_denied and not lost and not was_told_to_end:
            yield f"succeeded, and is {state} after {endings}"
    if state == "cancelled" and not cancelled_at and not terms["by_command"]:
        yield "cancelled by nobody"
    if state == "skipped" and told.get(terms["after"], {}).get("state") == "done":
        yield "skipped for nothing"
    if state in ("failed", "lost") and endings.count("failed") + cut + lost <= terms["retries"]:
        yield f"{state} after only {endings}"
    if runs and terms["after"] and not (earlier and earlier[-1].end < runs[0].start):
        yield "started before the job that it waited for had ended"
