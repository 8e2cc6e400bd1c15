"""What a child of `onebeat up` runs: `onebeat serve`, or `celery` for `tasks` or a user's app."""

import os
import sys
from importlib import import_module

READY = "onebeat up: ready"


def command(*arguments: str) -> list[str]:
    # -P keeps the working folder off the import path.
    return [sys.executable, "-P", "-m", __name__, *arguments]


def _celery() -> None:
    from celery import signals
    from celery.bin.celery import main

    if not (app := os.environ.get("ONEBEAT_APP")):
        # Celery looks in the working folder first, where a project may have a module of this name.
        import_module(app := "tasks")
    if "DEMO_MAIL_OUTAGE" in os.environ:
        import_module("onebeat_ops.up.demo.shop")
    signals.worker_ready.connect(_announce)
    signals.beat_init.connect(_announce)
    sys.argv[1:1] = ["--quiet", "--app", app]
    sys.exit(main())


def _announce(**_: object) -> None:
    print(READY, file=sys.__stdout__, flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        import_module("onebeat_ops.cli").main()
    else:
        _celery()
