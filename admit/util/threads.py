"""Background threads that leave every signal to the main thread."""

import signal
import threading
from collections.abc import Callable

from admit.errors import Shortage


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


_CATCHABLE = range(1, 32)
