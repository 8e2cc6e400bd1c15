"""An entry whose arguments change is a new job. If it is not safe to repeat, it goes on from the
old one, so that the deploy neither bills a window twice nor leaves one out. Pure.
"""

from collections.abc import Sequence

from onebeat.jobs.rules import Facts


def linked(entries: Sequence[Facts], known: Sequence[Facts]) -> list[Facts]:
    """One beat's unsafe `entries`, each with the job that it continues among the `known`."""
    taken: set[str | None] = {entry.name for entry in entries}
    rows = {row.name: row for row in known}
    retired = {
        (row.task, row.entry): row
        for row in sorted(known, key=lambda row: row.seen_at)
        if row.entry and row.name not in taken
    }
    found = []
    for entry in sorted(entries, key=lambda entry: entry.name not in rows):
        if row := rows.get(entry.name):
            entry = entry._replace(continues=row.continues)
        elif row := retired.get((entry.task, entry.entry)):
            entry = entry._replace(continues=row.continues or row.name, paused=row.paused)
        # Two entries of one schedule are two jobs, whatever their past.
        found.append(entry._replace(continues=None) if entry.continues in taken else entry)
        taken.add(entry.continues)
    return found
