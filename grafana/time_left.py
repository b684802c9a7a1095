"""How long a sweep has left, from the history of its counts of trials.

Trials of hours end in rare bursts, so the recent rate of endings says little. But the area under
the count of running trials is the time that all trials have had. Taking them to end in the order
in which they began, the part of it that belongs to the ended trials gives their mean length. The
sweep ends when the running trial that the last will follow has ended, and so has each round of
pending trials.
"""

TRIALS = "sweep:admit_sweep_trials:max"
_ENDED = "done|failed"


def time_left(selector: str) -> str:
    """Seconds, for each sweep that is running and has seen a trial end.

    A history is costly to go through, so that of a run older than 16 hours is read in long steps.
    """
    return f"({_estimate(selector, '16h', 60)}) or ({_estimate(selector, '30d', 1800)})"


def _estimate(selector: str, period: str, step_seconds: int) -> str:
    """For the sweeps whose present run began within the period."""
    history = f"[{period}:{step_seconds}s]"

    def trials(states: str, reading: str = "{}") -> str:
        series = f'{TRIALS}{{{selector},state=~"{states}"}}'
        return f"sum by (user, sweep) ({reading.format(series)})"

    # `@ end()` is the present, also while going through the history.
    ended_now, pending_now = trials(_ENDED, "{} @ end()"), trials("pending", "{} @ end()")
    # Between short trials, the count of those that run dips for a moment.
    at_once = f"({trials('running', 'max_over_time({}[2m] @ end())')} > 0)"
    ended, begun = trials(_ENDED), trials(f"running|{_ENDED}")

    # The present run began when the sweep appeared, or when a restart or a retry lowered the count.
    earlier = trials(_ENDED, f"last_over_time({{}}[10m] offset {step_seconds}s)")
    began = f"max_over_time((0 * ({ended} unless {ended} >= {earlier}) + time()){history} @ end())"

    def in_this_run(expression: str) -> str:
        return f"(({expression}) and {began} <= time()){history}"

    def area(expression: str) -> str:
        return f"{step_seconds} * sum_over_time({in_this_run(expression)})"

    counted = f"({ended} - min_over_time({in_this_run(ended)}) > 0)"
    length = f"{area(f'({begun} < {ended_now} or {ended_now}) - {ended}')} / {counted}"
    followed = f"({ended_now} + ({pending_now} + {at_once} - 1) % {at_once} + 1)"
    age_of_followed = area(f"{begun} >= bool {followed}")
    left = f"{length} * (1 + ceil({pending_now} / {at_once})) - {age_of_followed}"
    return f"{left} > 0 and {trials('pending|running')} > 0"
