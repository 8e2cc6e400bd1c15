"""`celery flower` with Onebeat's add-on. Celery loads this through its `celery.commands` group.

Flower registers a command of the same name, and which of the two is loaded last is not defined.
So this hands Celery Flower's own command, and changes only the class that the command builds.
"""

from importlib.util import find_spec

import click


def _command() -> click.Command:
    from flower import command

    from onebeat_ops.flower.application import Flower

    command.Flower = Flower
    stock: click.Command = command.flower
    return stock


@click.command("flower", context_settings={"ignore_unknown_options": True})
@click.argument("options", nargs=-1)
def _missing(options: tuple[str, ...]) -> None:
    """Monitor the workers in a browser (not installed)."""
    raise click.UsageError('Flower is not installed; run: pip install "onebeat[flower]"')


flower = _command() if find_spec("flower") else _missing
