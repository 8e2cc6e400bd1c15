"""`report`."""

import click

from onebeat.durations import spell
from onebeat_ops.cli import options, terminal
from onebeat_ops.cli.options import examples


@click.command(epilog=examples("report", "report --since 24h", 'report --since "2027-01-01"'))
@click.option(
    "--since",
    type=options.past,
    default="7d",
    show_default=True,
    metavar="WHEN",
    help="How long ago, or a time.",
)
@click.option("--limit", type=options.LIMIT, default=20, show_default=True, help="How many rows.")
@options.as_json
def report(since: float, limit: int, as_json: bool) -> None:
    """Sum up a span: noisy kinds, time to acknowledge, failed jobs.

    JSON has every kind and job, and each kind's alerts over time.
    """
    runtime = options.start()
    from onebeat_ops import answers

    found = answers.report(runtime, since)
    if since < found.until - runtime.settings.retention - 60:
        terminal.warn(f"the ledger keeps only the last {spell(runtime.settings.retention)}")
    if as_json:
        terminal.show_json(found)
        return
    terminal.say(f"From {terminal.moment(since)} to {terminal.moment(found.until)} UTC.", bold=True)
    terminal.heading(_counted("Noisiest kinds", len(found.kinds), limit))
    rows = [
        (
            one.kind,
            *map("{:,}".format, (one.alerts, one.incidents, one.repeats, one.follow_ups)),
            f"{one.acknowledged:,}",
            "-" if one.time_to_acknowledge is None else spell(one.time_to_acknowledge),
        )
        for one in found.kinds[:limit]
    ]
    headings = "KIND", "ALERTS", "INCIDENTS", "HELD", "FOLLOW-UPS", "ACKED", "MEDIAN TO ACK"
    terminal.table(headings, rows, "There was no alert.")
    terminal.heading("Time to acknowledge")
    if found.time_to_acknowledge is None:
        terminal.say("Nothing was acknowledged.")
    else:
        median, slowest = found.time_to_acknowledge, found.slowest_acknowledgement or 0
        terminal.say(f"The median was {spell(median)}, and the longest {spell(slowest)}.")
    terminal.heading(_counted("Jobs that failed", len(found.jobs), limit))
    failed = [
        (one.job, f"{one.failures:,}", f"{one.runs:,}", terminal.moment(one.failed_at))
        for one in found.jobs[:limit]
    ]
    terminal.table(("JOB", "FAILED", "RUNS", "LAST FAILURE (UTC)"), failed, "None.")


def _counted(title: str, count: int, limit: int) -> str:
    return title if count <= limit else f"{title}: {limit:,} of {count:,}"
