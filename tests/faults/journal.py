"""A file in which a process notes what it begins and ends, so that the notes outlive a kill."""

import json
from collections.abc import Iterator
from pathlib import Path


def note(path: Path, name: str, *facts: object) -> None:
    with path.open("ab", buffering=0) as journal:
        journal.write(json.dumps([name, *facts]).encode() + b"\n")


def read(path: Path) -> Iterator[list]:
    """For each name: it, and the facts of all its notes."""
    notes: dict[str, list] = {}
    for line in path.read_bytes().split(b"\n")[:-1] if path.exists() else []:
        name, *facts = json.loads(line)
        notes.setdefault(name, [name]).extend(facts)
    return iter(notes.values())
