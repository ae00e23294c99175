"""The one error that users are meant to see."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the user's input. The message says what is wrong, where, and what to do."""


def suggest(typed: str, known: Iterable[str]) -> str:
    """A sentence that names the known word nearest to a mistyped one."""
    nearest = difflib.get_close_matches(typed, list(known), n=1, cutoff=0)
    return f"Did you mean {nearest[0]}?" if nearest else ""
