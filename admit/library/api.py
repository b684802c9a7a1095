"""`admit.acquire`, `admit.acquire_async` and `admit.devices`."""

import functools
import inspect
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, ParamSpec

from admit.admission.environment import project_meant
from admit.library.asking import Asking
from admit.library.lease import Lease
from admit.library.notebook import notebook_name
from admit.machine.machine import Machine
from admit.model.request import DeviceList, Request, parse_request
from admit.settings import load_settings
from admit.util.job_names import LONGEST, name_of_this_program
from admit.util.speech import speaker
from admit.util.text import Say, printable, say_nothing
from admit.util.units import Duration
from admit.views.local import local_status
from admit.views.schema import DeviceStatus, LeaseStatus

__all__ = ["DeviceStatus", "Lease", "LeaseStatus", "acquire", "acquire_async", "devices"]
_Keywords = ParamSpec("_Keywords")
_Held = AbstractAsyncContextManager[Lease]


def acquire(
    n: int | str = 1,
    *,
    devices: DeviceList | None = None,
    exclude: DeviceList | None = None,
    model: str | None = None,
    min_mem: str | float | None = None,
    mig: str | None = None,
    share: str | float | None = None,
    max_used: str | float | None = None,
    max_util: str | float | None = None,
    order: Literal["topology", "first", "memory", "random"] | None = None,
    max_wait: Duration | None = None,
    fallback: Literal["cpu"] | None = None,
    priority: Literal["low", "normal", "high"] | None = None,
    name: str | None = None,
    project: str | None = None,
    ids: Literal["auto", "index", "uuid"] | None = None,
    time_limit: Duration | None = None,
    idle_timeout: Duration | None = None,
    kill_after: Duration | None = None,
    preemptible: bool = False,
    no_nest: bool = False,
    set_env: bool = True,
    quiet: bool = False,
) -> Lease:
    """Wait for devices and lease them. The keywords are the options of `admit run`.

    A number is seconds, bytes or a ratio; text needs a unit (`"10m"`, `"40G"`, `"5%"`).
    It sets CUDA_VISIBLE_DEVICES until the release, unless `set_env` is false.
    A notebook that asks again for the lease that it has gets that same lease.
    Raises `Unavailable` on giving up, `Impossible` if waiting is of no use, and other
    `AdmitError`s for faults.
    """
    return Asking(*_checked(**locals()), blocks_its_thread=True).wait()


def _with_keywords_of(
    model: Callable[_Keywords, Lease],
) -> Callable[[Callable[..., _Held]], Callable[_Keywords, _Held]]:
    """Show type checkers and `help` the model's parameters."""
    return functools.wraps(model, assigned=())


@_with_keywords_of(acquire)
def acquire_async(*arguments: Any, **keywords: Any) -> _Held:
    """`acquire` for asyncio: `async with admit.acquire_async(set_env=False) as lease: ...`.

    Neither the wait nor the release blocks the event loop. A task that is cancelled leaves the
    queue, and holds nothing.
    """
    (given := inspect.signature(acquire).bind(*arguments, **keywords)).apply_defaults()
    from admit.library.asynchronous import leased

    return leased(*_checked(**given.arguments))


def devices() -> list[DeviceStatus]:
    """This host's GPUs and MIG instances, with their states and holders."""
    with Machine(load_settings(log_message), log_message) as machine:
        # One with no index is a leased card that the driver no longer lists.
        return [d for d in local_status(machine).hosts[0].devices if d.index is not None]


def _checked(set_env: bool, quiet: bool, **options: Any) -> tuple[Request, bool, Say]:
    if options["name"] is None:
        options["name"] = (notebook_name() or name_of_this_program())[:LONGEST]
    options["project"] = project_meant(options["project"])
    return parse_request(**options), set_env, say_nothing if quiet else log_message


def log_message(message: str) -> None:
    # A warning reaches stderr even where logging has not been set up.
    speaker.speak(lambda: logging.getLogger("admit").warning("admit: %s", printable(message)))
