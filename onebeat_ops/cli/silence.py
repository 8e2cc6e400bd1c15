"""`silence add`, `silence list` and `silence end`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from onebeat import durations
from onebeat_ops.cli import options, terminal
from onebeat_ops.cli.mistakes import Mistake, refusing
from onebeat_ops.cli.options import examples

if TYPE_CHECKING:
    from alerts.silences import Silence
    from onebeat_ops.actions import Preview


@click.group(
    epilog=examples('silence add low_credits --for 2h --reason "billing is moving"', "silence list")
)
def silence() -> None:
    """Hold back alerts for a while."""


@silence.command(
    epilog=examples(
        'silence add service_down --subject api --for 2h --reason "planned move"',
        'silence add --label team=storage --until "2027-01-02 18:00" --reason upgrade',
        'silence add disk_full --from "2027-01-02 22:00" --for 2h --reason "new disks"',
        "silence add disk_full --severity P0 --for 30m --reason resizing",
    )
)
@click.argument("kind", required=False)
@options.subject
@options.severity
@options.labels
@click.option("--for", "length", type=options.DURATION, help="How long it lasts, such as 2h.")
@click.option(
    "--from",
    "starts_at",
    type=options.moment,
    metavar="TIME",
    help="Its start. The default is now.",
)
@click.option(
    "--until", type=options.moment, metavar="TIME", help="Its end: UTC, unless it has an offset."
)
@click.option("--reason", required=True, help="Why. `onebeat why` shows it.")
@click.option("--author", "--by", help="Who asks. The default is your login name.")
@click.option("--dry-run", is_flag=True, help="List the open incidents that it would hold.")
@options.as_json
def add(
    labels: Sequence[tuple[str, str]],
    length: float | None,
    starts_at: float | None,
    until: float | None,
    reason: str,
    author: str | None,
    dry_run: bool,
    as_json: bool,
    **named: str | None,
) -> None:
    """Silence the alerts that meet all the conditions given.

    A P0 is held only with --severity P0. What is still raised after the end goes out at once.
    """
    given = [(name, named[name]) for name in ("kind", "subject", "severity")]
    conditions = [(name, value) for name, value in (*given, *labels) if value is not None]
    if not conditions:
        raise Mistake("name what to silence: a kind, --subject, --severity or --label")
    if (length is None) == (until is None):
        raise Mistake("give the silence an end, with either --for or --until")
    runtime = options.start()
    from onebeat_ops import actions

    now = runtime.redis.fresh_now()
    if until and not now < until <= now + durations.LONGEST:
        raise Mistake(f"--until must be in the next ten years; it is {terminal.moment(now)} UTC")
    matchers = [actions.matcher(*condition) for condition in conditions]
    with refusing(actions.Refused):
        found = actions.preview(matchers)
        if dry_run:
            _show_preview(found, as_json)
            return
        request, now = options.request(author), runtime.redis.now()  # The preview may be slow.
        ends_at = (starts_at or now) + length if length else until or 0
        new = actions.silence(request, matchers, reason, ends_at, starts_at).detail
    if as_json:
        terminal.show_json(new)
        return
    span = f"from {terminal.moment(new.starts_at)} " * (new.starts_at > now + 1)
    terminal.say(
        f"Silence {new.id} holds {_holds(new)} {span}until {terminal.moment(ends_at)} UTC."
    )
    terminal.say(f"Open incidents that it matches: {_how_many(found)}.")
    if actions.matcher("severity", "P0") not in new.matchers:
        terminal.say("A P0 still goes out.")


@silence.command("list", epilog=examples("silence list --all"))
@click.option("--all", "ended_too", is_flag=True, help="Also those that have ended.")
@options.as_json
def list_(ended_too: bool, as_json: bool) -> None:
    """List the silences that have yet to end."""
    runtime = options.start()
    from alerts.store import silences

    now = runtime.redis.fresh_now()
    found = runtime.ledger.read(lambda db: silences.ending_after(db, 0 if ended_too else now))
    if as_json:
        terminal.show_json(found)
    else:
        show(found, now)


@silence.command(epilog=examples("silence end 3f2a9c1e"))
@click.argument("silence_id", metavar="ID", type=options.name)
@options.as_json
def end(silence_id: str, as_json: bool) -> None:
    """End a silence now. The start of its ID is enough."""
    runtime = options.start()
    from alerts.store import silences
    from onebeat_ops import actions

    now = runtime.redis.fresh_now()
    standing = runtime.ledger.read(lambda db: silences.ending_after(db, now))
    meant = [one for one in standing if one.id.startswith(silence_id.strip().lower())]
    if len(meant) != 1:
        fault = "more than one silence has" if meant else "no silence that has yet to end has"
        raise Mistake(f"{fault} an id that begins {silence_id!r:.60}; see `onebeat silence list`")
    result = actions.end_silence(options.request(), meant[0].id)
    if as_json:
        terminal.show_json({"outcome": "ended", "id": meant[0].id})
    else:
        terminal.say(result.words)


def show(found: Sequence["Silence"], now: float) -> None:
    def ends(one: "Silence") -> str:
        start = f" (starts {terminal.relative(one.starts_at, now)})" if one.starts_at > now else ""
        return terminal.relative(one.ends_at, now) + start

    in_order = sorted(found, key=lambda one: one.ends_at)
    rows = [(one.id, _holds(one), ends(one), one.author, one.reason) for one in in_order]
    terminal.table(("ID", "HOLDS", "ENDS", "AUTHOR", "REASON"), rows, "There is no silence.")


def _show_preview(found: "Preview", as_json: bool) -> None:
    rows = [
        (effect, alert.severity, alert.kind, alert.subject, alert.title)
        for effect, its in (("held", found.held), ("goes", found.spared))
        for _, alert in its
    ]
    headings = "EFFECT", "SEVERITY", "KIND", "SUBJECT", "TITLE"
    if as_json:
        matches = [dict(zip(map(str.lower, headings), row, strict=True)) for row in rows]
        terminal.show_json({"outcome": "previewed", "matches": matches, "whole": found.is_whole})
        return
    terminal.table(headings, rows, "No open incident meets its conditions.")
    terminal.say(f"No silence was made. Open incidents that it would hold: {_how_many(found)}.")


def _how_many(found: "Preview") -> str:
    return f"{len(found.held):,}" + ("" if found.is_whole else " or more")


def _holds(silence: "Silence") -> str:
    return ", ".join(map(str, silence.matchers))
