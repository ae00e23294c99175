"""Which stored bands a network reads. Bands are matched by role, never by position alone."""

import difflib
from collections.abc import Sequence

from rsjax.data.readers.folders import abridged
from rsjax.errors import UserError, suggest
from rsjax.structs import IR, RGB

Choice = Sequence[int | str]


def pair_roles(first: Sequence[str], count: int) -> tuple[str, ...]:
    """The roles of an image followed by a second modality of this many bands."""
    second = (*IR, *(f"ir_{number}" for number in range(2, count + 1)))
    renamed = (f"band_{n}" if role in second else role for n, role in enumerate(first, start=1))
    return (*renamed, *second)


def chosen(stored: Sequence[str], choice: Choice) -> dict[str, int]:
    """Role to stored index, for the entries of `data.bands`; with none, for every band."""
    picked: dict[str, int] = {}
    for entry in choice or stored:
        role, _, band = str(entry).lower().rpartition(":")
        if band.isdecimal() and 1 <= int(band) <= len(stored):
            index = int(band) - 1
        elif band in stored:
            index = stored.index(band)
        else:
            raise UserError(
                f"data.bands asks for {band}, but the image's {len(stored)} bands, numbered from "
                f"1, are {', '.join(stored)}. {'' if band.isdecimal() else suggest(band, stored)}"
            )
        if picked.setdefault(role or stored[index], index) != index:
            raise UserError(f"data.bands gives two bands the role {role or stored[index]}.")
    for role in picked.keys() - set(stored):
        if near := difflib.get_close_matches(role, [c for c in RGB if c not in picked], 1, 0.65):
            raise UserError(f"data.bands has the role {role} and no {near[0]}. Is it mistyped?")
    return picked


def indices(stored: Sequence[str], choice: Choice, wanted: Sequence[str]) -> list[int]:
    """Where the wanted roles are stored. A lone band stands in for any one, or for all of RGB."""
    offered = chosen(stored, choice)
    if "grey" in offered:
        offered = dict.fromkeys(RGB, offered["grey"]) | offered
    if len(stored) == len(wanted) == 1:
        return [0]
    if absent := [role for role in wanted if role not in offered]:
        source = "data.bands gives" if choice else "the image has"
        hint = (
            "Pass the IR image too (--ir, or data.ir)"
            if absent == [*IR]
            else "Name them with data.bands"
        )
        raise UserError(
            f"The bands {', '.join(wanted)} are needed, but {source} {abridged([*offered], 8)}. "
            f"{hint}."
        )
    return [offered[role] for role in wanted]


def colours_first(roles: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted(roles, key=lambda role: RGB.index(role) if role in RGB else len(RGB)))
