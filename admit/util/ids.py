"""The ids of claims, journals and notices."""

import os


def new_id() -> str:
    """Twelve random hex digits, for a claim, a journal or a notice."""
    return os.urandom(6).hex()
