"""Holding a lease in an asyncio task. Whatever may block is done on a thread of its own.

The loop's executor would not do: long waits would fill it, and leave no thread for a release.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from admit.errors import Shortage
from admit.library.asking import Asking
from admit.library.lease import Lease
from admit.model.request import Request
from admit.util.text import Say
from admit.util.threads import on_a_thread


@contextlib.asynccontextmanager
async def leased(request: Request, set_env: bool, say: Say) -> AsyncIterator[Lease]:
    asking = Asking(request, set_env, say, blocks_its_thread=False)
    granted = on_a_thread("wait", asking.wait)
    failure: BaseException | None = None

    def give_back() -> None:
        """End the wait, and release what it has won, even if the task never got to see that."""
        asking.call_off()
        if granted.exception() is None:
            granted.result().__exit__(failure)

    try:
        lease = await asyncio.wrap_future(granted)
        try:
            yield lease.__enter__()
        except BaseException as error:
            failure = error
            raise
    finally:
        try:
            given_back = on_a_thread("release", give_back)
        except Shortage:
            give_back()
        else:
            await asyncio.wrap_future(given_back)
