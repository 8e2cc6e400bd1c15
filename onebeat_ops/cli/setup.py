"""`init`, `doctor` and `migrate`."""

from pathlib import Path

import click

from onebeat_ops.cli import options, terminal
from onebeat_ops.cli.mistakes import Mistake
from onebeat_ops.cli.options import examples


@click.command(epilog=examples("init"))
def init() -> None:
    """Write a commented onebeat.toml.

    It goes in this folder, or where ONEBEAT_CONFIG says, and never replaces a file.
    """
    from onebeat import settings

    path = settings.path()
    try:
        with path.open("xb") as file:
            file.write(Path(__file__).with_name("template.toml").read_bytes())
    except FileExistsError:
        raise Mistake(f"{path} exists already, and is left as it is") from None
    except OSError as error:
        raise Mistake(f"{path}: {error.strerror}") from None
    terminal.say(f"Wrote {path}.")
    terminal.say("`onebeat up` runs it as it is. Once you have named your stores and channels in")
    terminal.say("it, `onebeat doctor` tries them.")


@click.command(epilog=examples("doctor", "doctor --send"))
@click.option("--send", is_flag=True, help="Also send a test message to every channel.")
@options.as_json
def doctor(send: bool, as_json: bool) -> None:
    """Try every setting, and say how to mend each fault.

    Tries the stores, each check, reconcile's table and provider, and each channel's settings. It
    raises no alert and writes nothing to your tables. Exits 2 for a mistake in the settings, and
    1 for any other fault.
    """
    runtime = options.start()
    from onebeat_ops.doctor import examine

    findings = examine(runtime, send)
    if as_json:
        terminal.show_json(findings)
    else:
        rows: list[tuple[str, str, str]] = []
        for one in findings:
            rows.append((one.state, one.name, one.detail))
            rows += [("", "", f"To mend: {one.remedy}")] if one.remedy else []
        terminal.table(("STATE", "WHAT", "DETAIL"), rows)
    if faults := [one for one in findings if one.state == "failed"]:
        raise SystemExit(2 if any(one.in_settings for one in faults) else 1)


@click.command(epilog=examples("migrate"))
@options.as_json
def migrate(as_json: bool) -> None:
    """Create or upgrade the ledger's tables.

    Workers and beats do this too as they start, and any number may do it at once.
    """
    from onebeat.ledger import MIGRATION_DEADLINE

    revision = options.start().ledger.migrate(MIGRATION_DEADLINE)
    if as_json:
        terminal.show_json({"revision": revision})
    else:
        terminal.say(f"The ledger is up to date, at revision {revision}.")
