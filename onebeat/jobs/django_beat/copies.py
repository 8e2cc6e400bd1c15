"""The ledger's copy of a row: a stored entry, whose index says when to look at the row again."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from kombu.utils.json import dumps

from onebeat.jobs import stored, stored_edits, zones
from onebeat.jobs.django_beat.rows import LastRun, Row, timetable
from onebeat.jobs.schedules import STAND_IN, Cron
from onebeat.jobs.stored_schedule import report_unreadable


class Origin(NamedTuple):
    """What a copy keeps of its row."""

    id: int
    version: int | None
    """None once the row is disabled or deleted."""
    total: int = 0
    """The row's run count without the copy's `unreported`, so that writing twice is harmless."""
    one_off: str | None = None
    """A one-off's `setting`."""
    fault: str | None = None

    @classmethod
    def of(cls, text: str | None) -> "Origin":
        return cls(*json.loads(text or "[0, null]"))


class Conf(NamedTuple):
    """The app's settings that bear on due times."""

    zone: str
    cron_deadline: float | None = None

    @classmethod
    def of(cls, app: Any) -> "Conf":
        zone = app.conf.timezone or ("UTC" if app.conf.enable_utc else zones.local_name())
        return cls(str(zone), app.conf.beat_cron_starting_deadline)


def last_run(copy: stored.Row) -> LastRun | None:
    if copy.last_due is None:
        return None
    origin = Origin.of(copy.origin)
    return LastRun(origin.id, copy.last_due, origin.total + copy.unreported, origin.one_off)


def copy_of(row: Row, old: stored.Row | None, conf: Conf, now: float) -> stored.Row:
    """The copy of an enabled row, which takes over the runs that `old` knows of. Pure."""
    copy = stored.Row(row.name, stored.DJANGO, row.task, STAND_IN.text, "[[], {}, {}]")
    origin = Origin(
        row.id, row.version, row.total_run_count, row.setting if row.runs_once else None
    )
    copy = copy._replace(starts=row.start_time, held=bool(old and old.held), changed_at=now)
    if old and (was := Origin.of(old.origin)).id == row.id and was.one_off == origin.one_off:
        copy = copy._replace(last_due=old.last_due, unreported=old.unreported)
        origin = origin._replace(total=max(was.total, row.total_run_count - old.unreported))
    last = last_run(copy._replace(origin=json.dumps(origin)))
    try:
        schedule, first = timetable(row, last, conf.zone, now)
        call = dumps([*row.arguments(), row.options(now)])
    except (ValueError, OverflowError) as error:
        origin = origin._replace(fault=f"its django-celery-beat row cannot be run: {error}")
        copy = copy._replace(next_due=now + STAND_IN.seconds)
    else:
        has_deadline = isinstance(schedule, Cron) and conf.cron_deadline is not None
        if has_deadline and first < now and now - schedule.due(now) > (conf.cron_deadline or 1):
            first = schedule.after(now)
        copy = copy._replace(schedule=schedule.text, call=call, next_due=first)
    if row.is_over(last, now):  # It is to be disabled, so it needs a write-back without a run.
        origin = origin._replace(total=origin.total - (not copy.unreported), fault=None)
        copy = copy._replace(next_due=None, unreported=copy.unreported or 1)
    return copy._replace(origin=json.dumps(origin))


def refresh(
    db: sa.Connection, names: Sequence[str], rows: Mapping[str, Row], conf: Conf, now: float
) -> list[stored.Row]:
    """Make the copies of `names` agree with `rows`, the enabled ones.

    Returns the copies of those rows, which the caller must save.
    """
    found = stored.lock(db, names)
    copies, edited, mended, faults, gone = [], [], [], {}, []
    for name in names:
        row, old = rows.get(name), found.get(name)
        if old and old.source != stored.DJANGO:
            if row:
                faults[old] = "a django-celery-beat row has this entry's name, and is not being run"
        elif row:
            copies.append(copy := copy_of(row, old, conf, now))
            if fault := Origin.of(copy.origin).fault:
                # Every beat finds the same fault, which counts as one failure.
                if not old or Origin.of(old.origin).fault != fault or (old.next_due or 0) <= now:
                    faults[copy] = fault
                else:
                    copies[-1] = copy._replace(next_due=old.next_due)
            elif old and Origin.of(old.origin).fault:
                mended.append(name)
            if not old or old.removed_at or (old.task, old.schedule) != (copy.task, copy.schedule):
                edited.append(copy)
        elif old:
            gone.append(old)
    _remove(db, gone, now)
    stored_edits.retire(db, mended, now)  # Ends the alert. `describe_jobs` revives the job.
    if described := [*edited, *(copy for copy in copies if copy.name in mended)]:
        stored_edits.describe_jobs(db, list({copy.name: copy for copy in described}.values()))
    if faults:
        report_unreadable(db, faults, now)
    return copies


def mark_written(db: sa.Connection, written: Sequence[stored.Row]) -> None:
    """The rows of these copies now show their runs. A copy that has run since stays unreported."""
    current = stored.lock(db, (copy.name for copy in written))
    changed, removed = [], []
    for was in written:
        copy = current.get(was.name)
        if not (copy and copy.unreported and last_run(copy) == last_run(was)):
            continue
        if copy.removed_at:
            removed.append(copy.name)
            continue
        origin = Origin.of(copy.origin)
        origin = origin._replace(total=origin.total + copy.unreported)
        if copy.next_due is None:  # Its row has been disabled, and starts afresh if it is enabled.
            copy, origin = copy._replace(last_due=None), Origin(origin.id, None)
        changed.append(copy._replace(unreported=0, origin=json.dumps(origin)))
    stored.save(db, changed)
    stored.delete(db, removed)


def _remove(db: sa.Connection, gone: Sequence[stored.Row], now: float) -> None:
    """A finished copy stays until it is pruned, so that the end of its last run is watched."""
    live = [copy for copy in gone if copy.next_due is not None]
    unreported = [copy._replace(next_due=None, removed_at=now) for copy in live if copy.unreported]
    stored.save(db, unreported)
    stored.delete(db, [copy.name for copy in live if not copy.unreported])
    stored_edits.retire(db, [copy.name for copy in live], now)
