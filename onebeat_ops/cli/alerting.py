"""`send`, `ack`, `resolve` and `retry`."""

from typing import TYPE_CHECKING, Any

import click

from onebeat.errors import Unavailable
from onebeat_ops.cli import options, terminal
from onebeat_ops.cli.mistakes import refusing
from onebeat_ops.cli.options import examples

if TYPE_CHECKING:
    from alerts import Outcome


@click.command(
    epilog=examples(
        'send deploy_failed --subject api --title "Deploy 812 failed"',
        'send disk_full --subject db1 --severity P0 --label team=storage --window "2 hours"',
    )
)
@click.argument("kind")
@options.subject
@click.option("--title", default="", help="One line. Without a subject, it tells alerts apart.")
@click.option("--body", default="", help="The details.")
@options.severity
@click.option("--window", type=options.DURATION, help="How long repeats are held, such as 15m.")
@options.labels
@options.as_json
def send(kind: str, labels: tuple[tuple[str, str], ...], as_json: bool, **alert: Any) -> None:
    """Raise an alert.

    If no worker or beat is alive, this command delivers it. Exits 1 only if the alert could be
    neither recorded nor delivered.
    """
    options.start(tell_outages=True)
    import alerts

    with refusing(ValueError):
        outcome = alerts.send(kind, labels=dict(labels), **alert)
    words = {
        "accepted": f"Accepted as {outcome.id}.",
        "duplicate": f"Not sent: it is a duplicate of {outcome.id}.",
        "silenced": f"Not sent: silenced by {outcome.id} ({outcome.reason}).",
    }
    _report(outcome, words, as_json)


@click.command(epilog=examples("ack db_down --subject eu", "ack db_down --subject eu --by on-call"))
@click.argument("kind")
@options.subject
@options.by
@options.as_json
def ack(kind: str, subject: str | None, by: str | None, as_json: bool) -> None:
    """Take an incident, and stop its reminders and escalation.

    The channels that got it are told who has it. Without --subject, this takes the incidents of
    KIND that have none.
    """
    options.start()
    from onebeat_ops import actions

    with refusing(actions.Refused):
        outcome = actions.acknowledge_kind(options.request(by), kind, subject).detail
    is_taken = outcome.reason.endswith("already")
    words = {
        "accepted": "Acknowledged.",
        "duplicate": f"{outcome.reason}." if is_taken else _nothing_fires(subject),
    }
    _report(outcome, words, as_json)


@click.command(epilog=examples("resolve service_down --subject api"))
@click.argument("kind")
@options.subject
@options.by
@options.as_json
def resolve(kind: str, subject: str | None, by: str | None, as_json: bool) -> None:
    """End an alert, and tell the channels that got it.

    Without --subject, this ends the alerts of KIND that have none.
    """
    options.start(tell_outages=True)
    from alerts import Outcome
    from onebeat_ops import actions

    try:
        with refusing(actions.Refused):
            outcome = actions.resolve_kind(options.request(by), kind, subject).detail
    except Unavailable as error:
        outcome = Outcome("failed", None, str(error))
    words = {
        "accepted": f"Resolved; {outcome.reason}." if outcome.reason else "Resolved.",
        "duplicate": _nothing_fires(subject),
    }
    _report(outcome, words, as_json)


@click.command(epilog=examples("retry", "retry --channel ops"))
@click.option("--channel", type=options.name, metavar="NAME", help="Only this channel's.")
@click.option("--id", "alert_id", type=options.name, metavar="ID", help="Only this alert's.")
@options.as_json
def retry(channel: str | None, alert_id: str | None, as_json: bool) -> None:
    """Queue failed deliveries again.

    `onebeat status` lists them. Only the latest of each key goes, and none that was resolved since.
    """
    options.start()
    from onebeat_ops import actions

    with refusing(actions.Refused):
        result = actions.retry(options.request(), alert_id, channel)
    if as_json:
        terminal.show_json({"queued": result.detail})
    else:
        terminal.say(result.words)


def _nothing_fires(subject: str | None) -> str:
    hint = "" if subject else " without a subject; name one with --subject"
    return f"Nothing is firing{hint}."


def _report(outcome: "Outcome", words: dict[str, str], as_json: bool) -> None:
    if as_json:
        terminal.show_json({"outcome": outcome.status, "id": outcome.id, "reason": outcome.reason})
    else:
        terminal.say(words.get(outcome.status, f"Failed: {outcome.reason}."))
    if outcome.status == "failed":
        raise SystemExit(1)
