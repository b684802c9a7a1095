"""Background threads that leave every signal to the main thread."""

import signal
import threading
from collections.abc import Callable


def start_thread(name: str, work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=f"admit-{name}", daemon=True)
    # A thread inherits its mask, so blocking here leaves no moment in which it could take one.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _CATCHABLE)
    try:
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return thread


_CATCHABLE = range(1, 32)
