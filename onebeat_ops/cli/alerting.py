"""`send`, `resolve` and `retry`."""

from typing import TYPE_CHECKING, Any

import click

from onebeat_ops.cli import options, terminal
from onebeat_ops.cli.mistakes import Mistake, refusing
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


@click.command(epilog=examples("resolve service_down --subject api"))
@click.argument("kind")
@options.subject
@options.as_json
def resolve(kind: str, subject: str | None, as_json: bool) -> None:
    """End an alert, and tell the channels that got it.

    Without --subject, this ends the alerts of KIND that have none.
    """
    options.start(tell_outages=True)
    import alerts

    with refusing(ValueError):
        outcome = alerts.resolve(kind, subject)
    hint = "" if subject else " without a subject; name one with --subject"
    words = {
        "accepted": f"Resolved; {outcome.reason}." if outcome.reason else "Resolved.",
        "duplicate": f"Nothing is firing{hint}.",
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
    runtime = options.start()
    from alerts import channels
    from alerts.outbox import Outbox
    from onebeat.settings.sections import suggest
    from onebeat_ops import answers

    known = runtime.settings.channels
    channels.load(known)  # This process may have to deliver.
    if channel and channel not in known:
        raise Mistake(f"there is no channel named {channel!r}{suggest(channel, list(known))}")
    if alert_id and not answers.key_of_alert(runtime, alert_id):
        raise Mistake(f"the ledger has no alert with the id {alert_id!r}")
    count = runtime.part(Outbox).retry(alert_id, channel)
    if as_json:
        terminal.show_json({"queued": count})
    else:
        terminal.say(f"Deliveries queued again: {count:,}." if count else "Nothing to retry.")


def _report(outcome: "Outcome", words: dict[str, str], as_json: bool) -> None:
    if as_json:
        terminal.show_json({"outcome": outcome.status, "id": outcome.id, "reason": outcome.reason})
    else:
        terminal.say(words.get(outcome.status, f"Failed: {outcome.reason}."))
    if outcome.status == "failed":
        raise SystemExit(1)
