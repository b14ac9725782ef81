"""Reads the lists that choose tools, in which `+name` adds a tool and `-name` removes one."""

from collections.abc import Collection, Iterable, Sequence

from pi_rpc.tools.mcp.names import matches

_SIGNS = ("+", "-")


def only_adjusts(entries: Sequence[str]) -> bool:
    """Tells whether a list changes the choice before it. Any other list replaces that choice."""
    return bool(entries) and all(entry.startswith(_SIGNS) for entry in entries)


def unsigned(entry: str) -> str:
    return entry[1:] if entry.startswith(_SIGNS) else entry


def combined(earlier: Sequence[str] | None, later: Sequence[str]) -> tuple[str, ...]:
    """Returns one list that chooses what two lists do, one after the other."""
    if earlier is None or not only_adjusts(later):
        return tuple(later)
    again = set(map(unsigned, later))
    kept = [e for e in earlier if not (e.startswith(_SIGNS) and unsigned(e) in again)]
    if earlier:
        return (*kept, *later)
    # No tools were chosen, and adjustments alone would bring the defaults back.
    added = [entry[1:] for entry in later if entry[0] == "+"]
    return (*added, *later) if added else ()


def chosen_by(entries: Sequence[str], defaults: Sequence[str], known: Collection[str]) -> list[str]:
    """Returns the names that a list chooses. Its adjustments apply last, in their order."""
    plain = [entry for entry in entries if not entry.startswith(_SIGNS)]
    names = list(defaults) if only_adjusts(entries) else named(plain, known)
    for entry in entries:
        if entry.startswith("+"):
            names += named([entry[1:]], known)
        elif entry.startswith("-"):
            names = [name for name in names if not matches(name, entry[1:])]
    return names


def allows(entries: Sequence[str], name: str) -> bool:
    """Tells whether a list would leave a tool on if it were among the defaults."""
    return name in chosen_by(entries, [name], [name])


def named(patterns: Iterable[str], names: Collection[str]) -> list[str]:
    """Returns the list with each pattern that has a `*` replaced by the names that it matches."""
    return [
        name
        for pattern in patterns
        for name in (names if "*" in pattern else [pattern])
        if matches(name, pattern)
    ]
