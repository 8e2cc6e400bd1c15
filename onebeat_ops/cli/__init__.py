"""The `onebeat` command. Each command imports what it needs only when it runs."""

import pkgutil
from typing import Any

import click

from onebeat.errors import SettingsError, Unavailable
from onebeat_ops.cli.mistakes import Failure, Mistake

_COMMANDS = {
    "up": "onebeat_ops.up:up",
    "serve": "onebeat_ops.web:serve",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return pkgutil.resolve_name(_COMMANDS[name]) if name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SettingsError as error:
            raise Mistake(error) from None
        except Unavailable as error:
            raise Failure(error) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="onebeat")
def main() -> None:
    """Alerts sent once and jobs run once, across replicas."""
