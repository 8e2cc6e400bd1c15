"""`why`."""

from typing import TYPE_CHECKING

import click

from onebeat_ops.cli import options, terminal
from onebeat_ops.cli.mistakes import refusing
from onebeat_ops.cli.options import examples

if TYPE_CHECKING:
    from onebeat.runtime import Runtime
    from onebeat_ops.answers import Timeline

_MOST_KEYS = 5


@click.command(epilog=examples("why low_credits --subject 42", "why deploy_failed --json"))
@click.argument("kind")
@options.subject
@click.option(
    "--limit", type=options.LIMIT, default=10, show_default=True, help="How many alerts back."
)
@options.as_json
def why(kind: str, subject: str | None, limit: int, as_json: bool) -> None:
    """Tell what happened to an alert, and why.

    Shows when and where it was accepted, what held it back or followed it up, and each attempt on
    each channel. Without --subject, it shows the latest few of KIND.
    """
    runtime = options.start()
    from onebeat_ops import answers

    with refusing(ValueError):
        keys = _keys(runtime, kind, subject)
    found = [one for key in keys[:_MOST_KEYS] if (one := answers.timeline(runtime, key, limit))]
    if not all(timeline.repeats_are_live for timeline in found):
        terminal.warn("Redis is down, so the latest repeats may be missing from the counts")
    if as_json:
        terminal.show_json(found)
        return
    for position, timeline in enumerate(found):
        if position:
            terminal.say()
        _show(timeline)
    if len(keys) > _MOST_KEYS:
        terminal.say()
        terminal.say(f"There are more: name one with --subject, or see `onebeat history {kind}`.")
    if not found:
        terminal.say(_absence(runtime, kind, subject))


def _keys(runtime: "Runtime", kind: str, subject: str | None) -> list[str]:
    from alerts.alert import key_of
    from onebeat_ops.answers import latest_keys

    if subject:
        return [key_of(kind, subject)]
    return latest_keys(runtime, kind, subjectless=True) or latest_keys(runtime, kind, False)


def _show(timeline: "Timeline") -> None:
    terminal.say(f"{timeline.kind} {timeline.subject or timeline.title}", bold=True)
    terminal.say(timeline.summary)
    if incident := timeline.incident:
        first, last = terminal.moment(incident.opened_at), terminal.moment(incident.seen_at)
        often = f"{incident.times:,} times, first at {first} and last at {last}"
        terminal.say(f"Raised {often if incident.times > 1 else f'once, at {first}'} UTC.")
    if timeline.held_until:
        terminal.say(f"Its window ends at {terminal.moment(timeline.held_until)} UTC.")
    terminal.say()
    rows = [
        (terminal.moment(e.at), e.what, e.channel, e.replica, e.detail) for e in timeline.events
    ]
    terminal.table(("TIME (UTC)", "EVENT", "CHANNEL", "REPLICA", "DETAIL"), rows)
    if timeline.has_earlier:
        terminal.say("There are earlier alerts; --limit shows more.")


def _absence(runtime: "Runtime", kind: str, subject: str | None) -> str:
    from onebeat.durations import spell

    what = f"{kind} with the subject {subject}" if subject else kind
    words = f"The ledger has no alert of the kind {what}: none was recorded in the last"
    words += f" {spell(runtime.settings.retention)}."
    if kind in runtime.settings.checks:
        words += f" `onebeat run {kind} --dry-run` shows what the check finds."
    return words
