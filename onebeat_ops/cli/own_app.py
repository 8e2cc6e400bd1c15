"""`onebeat -A APP`: any command, with the settings and tasks of the user's Celery app."""

import contextlib
import os
import sys

import click

from onebeat.errors import SettingsError, describe
from onebeat_ops.cli.mistakes import Mistake

VARIABLE = "ONEBEAT_APP"


def _load(context: click.Context, _option: click.Parameter, name: str | None) -> None:
    """As a worker loads it, and before any command has imported Onebeat's `alerts`."""
    if not name or context.resilient_parsing:
        return
    from celery.app.utils import find_app

    from onebeat import runtime

    os.environ[VARIABLE] = name  # For the processes that `onebeat up` starts.
    os.environ.setdefault("CELERY_SKIP_CHECKS", "1")  # Django's may need the app's database.
    sys.path.insert(0, os.getcwd())
    try:
        with contextlib.redirect_stdout(sys.stderr):  # What it prints must not spoil --json.
            app = find_app(name)
            app.set_current()
            app.loader.import_default_modules()
    except SettingsError as error:
        raise Mistake(error) from None
    except Exception as error:
        raise Mistake(f"the app {name} cannot be loaded: {describe(error)}") from None
    runtime.adopt(app)


option = click.option(
    "-A",
    "--app",
    envvar=VARIABLE,
    show_envvar=True,
    metavar="APP",
    callback=_load,
    expose_value=False,
    help="Your Celery app, as `celery -A` takes it. Its settings and tasks are used.",
)
