"""`onebeat up`: the whole system on one machine."""

import contextlib
import signal

import click

from onebeat import durations


@click.command(
    epilog="""\b
Examples:
  onebeat up --demo
  onebeat up --replicas 3 --for 10m"""
)
@click.option("--demo", is_flag=True, help="Tell the story on sample data. Ignores your settings.")
@click.option(
    "--replicas",
    type=click.IntRange(1, 32),
    default=2,
    show_default=True,
    help="How many replicas, each a worker and a beat.",
)
@click.option(
    "--for",
    "seconds",
    type=durations.seconds,
    metavar="DURATION",
    help="Stop this long after starting. Without it, run until Ctrl-C.",
)
def up(demo: bool, replicas: int, seconds: float | None) -> None:
    """Run replicas, the console and Flower on this machine.

    Where the settings name none, it starts a private Redis, keeps the ledger in SQLite under
    .onebeat/, and prints alerts.
    """
    from onebeat import runtime
    from onebeat_ops.servers import StartError
    from onebeat_ops.up.demo.story import run_demo
    from onebeat_ops.up.stack import Stack, TimeIsUp

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt, TimeIsUp):
            if demo:
                runtime.reset()  # Forgets the app of -A.
                run_demo(replicas, seconds)
            else:
                with Stack() as stack:
                    stack.start(replicas, seconds)
                    stack.watch()
    except StartError as error:
        raise click.ClickException(str(error)) from None
