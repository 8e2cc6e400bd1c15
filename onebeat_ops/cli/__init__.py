"""The `onebeat` command. Each command imports what it needs only when it runs."""

import keyword
import pkgutil
from typing import Any

import click

from onebeat.errors import SettingsError, Unavailable
from onebeat_ops.cli import own_app
from onebeat_ops.cli.mistakes import Failure, Mistake

# The module of each command, in the order of `--help`.
_MODULES = {
    "init": "cli.setup",
    "doctor": "cli.setup",
    "migrate": "cli.setup",
    "up": "up",
    "serve": "web",
    "status": "cli.status",
    "why": "cli.why",
    "history": "cli.history",
    "report": "cli.report",
    "send": "cli.alerting",
    "ack": "cli.alerting",
    "resolve": "cli.alerting",
    "retry": "cli.alerting",
    "silence": "cli.silence",
    "run": "cli.jobs",
    "approve": "cli.jobs",
    "pause": "cli.jobs",
    "resume": "cli.jobs",
    "schedule": "cli.schedule",
    "import": "cli.schedule",
    "health": "cli.status",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _MODULES:
            return None
        function = f"{name}_" if keyword.iskeyword(name) else name
        command: click.Command = pkgutil.resolve_name(f"onebeat_ops.{_MODULES[name]}:{function}")
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _MODULES and not ctx.resilient_parsing:
            from onebeat.settings.sections import suggest

            hint = suggest(args[0], list(_MODULES))
            raise click.UsageError(f"There is no command {args[0]!r:.60}{hint}.", ctx)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            command = (error.ctx or ctx).command_path
            cause = error.format_message()
            stop = "" if cause.endswith((".", "?", "?)")) else "."
            raise Mistake(f"{cause}{stop} See `{command} --help`.") from None
        except SettingsError as error:
            raise Mistake(error) from None
        except Unavailable as error:
            raise Failure(error) from None
        except ImportError:
            from onebeat import name_clashes

            if clash := name_clashes.notice():
                raise Mistake(f"{clash}. This command needs it, so run it without -A") from None
            raise


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""\b
Examples:
  onebeat up --demo
  onebeat status
  onebeat -A shop status
  onebeat why low_credits --subject 42""",
)
@own_app.option
@click.version_option(package_name="onebeat")
def main() -> None:
    """Alerts sent once and jobs run once, across replicas.

    Settings come from onebeat.toml in this folder, or from the file that ONEBEAT_CONFIG names.
    With -A, the app's own settings outrank the file.
    """
