"""Background threads that leave every signal to the main thread."""

import signal
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from admit.errors import Shortage

if TYPE_CHECKING:
    from concurrent.futures import Future

_CATCHABLE = range(1, 32)
_Result = TypeVar("_Result")


def start_thread(
    name: str, work: Callable[[], None], block_signals: bool = True
) -> threading.Thread:
    """Start a daemon thread, or raise Shortage."""
    thread = threading.Thread(target=work, name=f"admit-{name}", daemon=True)
    # A thread inherits its mask, so blocking here leaves no moment in which it could take one.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _CATCHABLE if block_signals else ())
    try:
        thread.start()
    except RuntimeError:
        raise Shortage("can't start a thread", "raise `ulimit -u`, or run less at once") from None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return thread


def on_a_thread(name: str, work: Callable[[], _Result]) -> "Future[_Result]":
    """Start some work that goes on to its end, even if whoever awaits it is cancelled."""
    from concurrent.futures import Future  # slow to load

    future: Future[_Result] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    start_thread(name, run)
    return future
