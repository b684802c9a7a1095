"""Starting the hook in a Python of a job."""

from __future__ import annotations

import _thread
import os

from . import imports, ledger
from .children import Children, pause_the_shell
from .reads import lead_reads
from .replacing import Replacements
from .view import View
from .writes import note_writes


def start(ledger_path: str) -> None:
    try:
        view = View(ledger_path)
    except (OSError, ValueError):  # the job is over, and this process has outlived it
        return
    if not view.ledger.has_hook:
        view.ledger.add(ledger.HOOKED)
    pause_the_shell(view)
    Children(view).watch(lead_files(view))
    imports.restore_module_path(view)
    imports.lead_main_script(view)


def lead_files(view: View) -> Replacements:
    replace = Replacements()
    lead_reads(view, replace)
    note_writes(view, replace)
    imports.guard_bytecode(view, replace)
    # Another thread may have the lock at a fork, and would never give it back.
    os.register_at_fork(after_in_child=lambda: setattr(view.ledger, "lock", _thread.RLock()))
    return replace
