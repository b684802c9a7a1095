"""What `admit retry` and `admit update` change in a job, as pure functions."""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from admit.errors import AdmitError, BadRequest
from admit.model.job import JobRecord
from admit.model.request import OPTIONS, Request, parse_request
from admit.sweep.trials.line_checks import name_of_line
from admit.util.data import Frozen
from admit.util.job_names import default_name
from admit.util.portable_text import native
from admit.util.text import choose_from, quoted
from admit.util.units import format_duration, format_size

_CHOOSE_DEVICES = "devices", "exclude", "model", "min_mem", "mig", "share", "max_used", "max_util"
_WORTH_SAYING = "priority", "preemptible", "time_limit", "idle_timeout", "fallback", "project"
_OF_ANY_TEXT = "name", "project"
_USUAL = Request()


class Changes(Frozen):
    """The request options that were typed. Other hosts get this, so its fields are JSON keys."""

    options: tuple[str, ...] = ()
    """As the library names them."""
    values: Request = _USUAL
    """An option that is lifted has its default here."""
    needs_gpu: bool | None = None
    """None unless `-n` is among them."""

    @property
    def choosing_devices(self) -> list[str]:
        """The options that mean nothing to a job with no GPU."""
        return [option for option in self.options if option in _set_in(self.values)]

    def for_no_gpu(self) -> "Changes":
        useless = self.choosing_devices
        return replace(self, options=tuple(o for o in self.options if o not in useless))


def parse_changes(
    spell: Callable[[str], str], typed: Mapping[str, Any], unset: Iterable[str] = ()
) -> Changes:
    """An option is lifted by `unset`, and by the value None or, unless it is a label, `none`."""
    lifted = [_option_named(word) for text in unset for word in re.split(r"\s*,\s*", text.strip())]
    if both := next((option for option in lifted if option in typed), None):
        raise BadRequest(f"{spell(both)} is both given and unset", "leave one out")
    given = {option: None if _is_none(option, value) else value for option, value in typed.items()}
    given |= dict.fromkeys(lifted)
    needs_gpu = str(given["n"]).strip() != "0" if "n" in given else None
    values = parse_request(spell, **given | {"n": given["n"] if needs_gpu else None})
    changes = Changes(tuple(given), values, needs_gpu)
    if needs_gpu is False and (useless := changes.choosing_devices):
        raise BadRequest(f"{spell(useless[0])} is of no use with no GPU", "leave it out")
    return changes


def changed(job: JobRecord, changes: Changes) -> JobRecord:
    """The job with these changes, and otherwise as it was."""
    needs_gpu = job.needs_gpu if changes.needs_gpu is None else changes.needs_gpu
    if not needs_gpu and (useless := changes.choosing_devices):
        raise BadRequest(f"{job.id} asks for no GPU, so {_flag(useless[0])} is no use", "add -n 1")
    typed = changes.options
    request = job.request.with_options(typed, changes.values)
    if "devices" in typed and "exclude" not in typed:  # to name a device is to allow it
        excluded = (name for name in request.exclude if name not in (request.devices or ()))
        request = replace(request, exclude=tuple(excluded))
    if "name" in typed and not request.name:
        words = list(map(native, job.command))
        name = name_of_line(words[-1]) if job.is_line else default_name(words)
        request = replace(request, name=name)
    return replace(job, request=request, needs_gpu=needs_gpu)


def asks_for_more(before: JobRecord, after: JobRecord) -> bool:
    """Whether a job now wants something that it has not been waiting for.

    Such a job can't keep its place, or a modest request would earn one for a greedy one.
    """
    old, new = before.request, after.request
    if not (before.needs_gpu and after.needs_gpu):
        return after.needs_gpu
    has_grown = _is_above(new.fewest, old.fewest) or _is_above(new.most, old.most)
    is_larger_share = old.share and not (
        new.share
        and new.share.relative == old.share.relative
        and new.share.amount <= old.share.amount
    )
    is_for_other_cards = (
        (new.min_mem or 0) > (old.min_mem or 0)
        or (new.model and new.model.casefold() != (old.model or "").casefold())
        or new.mig not in (old.mig, old.mig and "any")
        or (old.devices and new.devices and not set(new.devices) >= set(old.devices))
    )
    is_no_longer_preemptible = old.preemptible and not new.preemptible
    return bool(has_grown or is_larger_share or is_for_other_cards or is_no_longer_preemptible)


def in_words(request: Request, needs_gpu: bool) -> str:
    """What a job asks for, as in `2 GPUs, with --min-mem 80G --time-limit 2h`."""
    options = [*_set_in(request), *_WORTH_SAYING] if needs_gpu else _WORTH_SAYING
    given = (o for o in options if getattr(request, o) != getattr(_USUAL, o) and o != "max_used")
    flags = " ".join(_as_flag(request, option) for option in given)
    count = replace(request, share=None).wants() if needs_gpu else "no GPU"
    return f"{count}, with {flags}" if flags else count


def note_what_it_keeps(refusal: AdmitError, job: JobRecord, changes: Changes) -> None:
    """Add to the refusal of a changed job any old options that may be its cause."""
    kept = [o for o in _set_in(job.request) if o not in (*changes.options, "max_used")]
    if kept and job.needs_gpu and (changes.needs_gpu or changes.choosing_devices):
        flags = " ".join(_as_flag(job.request, option) for option in kept)
        names = ",".join(option.replace("_", "-") for option in kept)
        add_to_fix(refusal, f"it keeps {flags} unless you add --unset {names}")


def add_to_fix(error: AdmitError, more: str) -> None:
    error.fix = "; ".join(filter(None, (error.fix, more)))
    error.args = (f"{error.cause}; {error.fix}",)


def _option_named(word: str) -> str:
    name = word.lower().lstrip("-").replace("-", "_")
    name = "max_wait" if name == "no_wait" else name
    if name not in OPTIONS:
        choices = (option.replace("_", "-") for option in OPTIONS)
        fix = "give --begin now" if name == "begin" else choose_from(word, choices)
        raise BadRequest(f"--unset: {quoted(word)} is not a request option", fix)
    return name


def _is_none(option: str, value: object) -> bool:
    word = value[0] if isinstance(value, tuple) and len(value) == 1 else value
    is_word = option not in _OF_ANY_TEXT and str(word).strip().lower() == "none"
    return value is None or (is_word and option != "n")  # `-n none` could mean no GPU


def _is_above(count: int | None, other: int | None) -> bool:
    """None stands for all the devices."""
    return other is not None and (count is None or count > other)


def _set_in(request: Request) -> list[str]:
    return [o for o in _CHOOSE_DEVICES if getattr(request, o) != getattr(_USUAL, o)]


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def _as_flag(request: Request, option: str) -> str:
    value = getattr(request, option)
    if value is True:
        return _flag(option)
    if option in ("time_limit", "idle_timeout"):
        value = format_duration(value)
    elif option == "min_mem":
        value = format_size(value)
    elif option == "max_util":
        value = f"{value * 100:g}%"
    return f"{_flag(option)} {shlex.quote(','.join(value) if type(value) is tuple else str(value))}"
