"""`schedule list`, `schedule add`, `schedule remove` and `import redbeat`."""

import json
from collections.abc import Generator
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from onebeat_ops.cli import options, terminal
from onebeat_ops.cli.mistakes import Failure, Mistake, refusing
from onebeat_ops.cli.options import examples

if TYPE_CHECKING:
    from onebeat.jobs.report import JobStatus
    from onebeat.runtime import Runtime

_PAGE = 500


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:  # Not quoted: it may hold a secret.
        raise click.BadParameter(f"it is not JSON: {error}") from None


def _datetime(text: str) -> datetime:
    return datetime.fromtimestamp(options.moment(text), UTC)


_time = partial(click.option, type=_datetime, metavar="TIME")


@click.group(epilog=examples("schedule add sync-42 crm.sync --every 10m", "schedule list"))
def schedule() -> None:
    """List the schedule, and change it while beat runs."""


@schedule.command("list", epilog=examples("schedule list", "schedule list crm.sync --limit 500"))
@click.argument("text", default="")
@click.option("--source", type=click.Choice(["stored", "beat_schedule", "django-celery-beat"]))
@click.option("--from", "start", default="", metavar="NAME", help="Start at this name.")
@click.option("--limit", type=options.LIMIT, default=100, show_default=True)
@options.as_json
def list_(text: str, source: str | None, start: str, limit: int, as_json: bool) -> None:
    """List the entries of every source, by name.

    TEXT keeps those whose name or task contains it. Arguments are never shown.
    """
    runtime = options.start()
    now = runtime.redis.fresh_now()
    with closing(_entries(runtime, now, text, source or "", start)) as entries:
        found = list(islice(entries, limit + 1))
    shown, following = found[:limit], found[limit].name if found[limit:] else None
    if as_json:
        terminal.show_json({"entries": shown, "next": following})
        return
    rows = [
        (e.name, e.task, e.schedule, e.state, terminal.relative(e.next_due, now), e.source)
        for e in shown
    ]
    headings = "NAME", "TASK", "SCHEDULE", "STATE", "NEXT DUE", "SOURCE"
    terminal.table(headings, rows, "No entry matches." if text or source else "There is no entry.")
    if following:
        terminal.say(f"There are more; go on with --from {following!r}.")


@schedule.command(
    epilog=examples(
        'schedule add report-42 reports.send --cron "0 9 * * 1" --timezone Asia/Tokyo',
        'schedule add sync-42 crm.sync --every 10m --spread 10m --args "[42]"',
        'schedule add trial-42 billing.end_trial --at "2027-02-01 09:00"',
    )
)
@click.argument("name")
@click.argument("task")
@click.option("--cron", metavar="LINE", help='Such as "0 9 * * 1".')
@click.option("--timezone", metavar="ZONE", help="The zone of --cron. The default is UTC.")
@click.option("--every", type=options.DURATION, help="Such as 10m.")
@_time("--at", help="Once, at this time: UTC, unless it has an offset.")
@click.option("--spread", type=options.DURATION, help="Add a fixed offset within this span.")
@click.option("--args", type=_json, metavar="JSON", help="A list.")
@click.option("--kwargs", type=_json, metavar="JSON", help="An object.")
@click.option("--options", "extras", type=_json, metavar="JSON", help="Such as the queue.")
@_time("--starts", help="It is not due before this.")
@_time("--ends", help="It is not due after this.")
@click.option("--expires", type=options.DURATION, help="Drop a run that is this late.")
@options.as_json
def add(name: str, task: str, extras: Any, as_json: bool, **given: Any) -> None:
    """Add an entry, or replace the one of that name."""
    runtime = options.start()
    import onebeat
    from onebeat.jobs import report

    known = runtime.app.tasks.get(task) if runtime.app else None
    with refusing(ValueError):
        onebeat.schedule(name, known or task, options=extras, **given)
    if runtime.app and not known:
        terminal.warn(f"the app has no task named {task}; another service's workers must have it")
    now = runtime.redis.now()
    entry = runtime.ledger.read(lambda db: report.job(db, name, now))
    if as_json:
        terminal.show_json({"outcome": "scheduled", "entry": entry})
    elif entry:
        due = "It is paused." if entry.paused else "It will not be due again."
        due = f"It is next due at {terminal.moment(entry.next_due)} UTC." if entry.next_due else due
        terminal.say(f"Scheduled {name}: {entry.schedule}. {due}")


@schedule.command(epilog=examples("schedule remove sync-42"))
@click.argument("name")
@options.as_json
def remove(name: str, as_json: bool) -> None:
    """Remove a stored entry. A run that is already due still runs."""
    options.start()
    import onebeat

    with refusing(ValueError):
        if not onebeat.unschedule(name):
            raise Mistake(f"there is no stored entry {name!r}; see `onebeat schedule list`")
    if as_json:
        terminal.show_json({"outcome": "removed", "name": name})
    else:
        terminal.say(f"Removed {name}.")


@click.group("import", epilog=examples("-A shop import redbeat"))
def import_() -> None:
    """Copy the entries of another scheduler."""


@import_.command(epilog=examples("-A shop import redbeat", "import redbeat --timezone UTC"))
@click.option("--url", help="RedBeat's Redis. The default is redbeat_redis_url, else redis_url.")
@click.option("--prefix", help="The default is redbeat_key_prefix, else `redbeat:`.")
@click.option("--timezone", metavar="ZONE", help="That of its crontabs. The default is the app's.")
@options.as_json
def redbeat(url: str | None, prefix: str | None, timezone: str | None, as_json: bool) -> None:
    """Copy RedBeat's saved entries, and their last run times.

    Stop RedBeat first. Its keys are left as they are. Exits 1 if an entry cannot be taken.
    """
    runtime = options.start()
    from celery import Celery

    from onebeat.jobs import zones
    from onebeat.redis_client import Redis
    from onebeat_ops.redbeat import copy

    app, settings = runtime.app, runtime.settings

    def configured(name: str) -> Any:
        return runtime.app and runtime.app.conf.first(name, name.upper())

    if url := url or configured("redbeat_redis_url"):
        settings = settings.model_copy(update={"redis_url": url})
    prefix = prefix or configured("redbeat_key_prefix") or "redbeat:"
    if timezone:
        with refusing(ValueError):
            app = Celery(set_as_current=False)
            app.conf.update(timezone=zones.named(zones.in_any_case(timezone)).key)
    settings.require_redis()
    with closing(Redis(settings, runtime.app)) as redis, terminal.progress() as progress:
        result = copy(redis, prefix, app, progress)
    if as_json:
        terminal.show_json(result)
    elif result.copied or result.static or result.refused:
        terminal.say(f"Entries copied: {result.copied:,}.")
        if result.paused:
            terminal.say(f"Paused, since RedBeat has them disabled: {len(result.paused):,}.")
        if result.static:
            terminal.say(f"Left to beat_schedule: {len(result.static):,}.")
        for name, cause in sorted(result.refused.items()):
            terminal.say(f"Not copied: {name}: {cause}.")
    if result.refused:
        raise Failure(f"entries that were not copied: {len(result.refused):,}")
    if not (result.copied or result.static):
        raise Failure(f"that Redis has no entry under {prefix!r}; see --url and --prefix")


def _entries(
    runtime: "Runtime", now: float, text: str, source: str, start: str | None
) -> "Generator[JobStatus, None, None]":
    from onebeat.jobs import report

    with terminal.progress() as progress:
        while start is not None:
            if progress:
                progress(f"Searching from {start:.30}", 0, None)
            search = partial(report.search, now=now, text=text, limit=_PAGE, source=source)
            page, start = runtime.ledger.read(partial(search, start=start))
            yield from (each for each in page if each.source and each.state != "unscheduled")
