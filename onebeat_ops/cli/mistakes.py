"""The two ways in which a command ends badly: one message each, and no traceback."""

import contextlib
from collections.abc import Iterator

import click

from onebeat.errors import redact
from onebeat_ops.cli.terminal import plain


class Failure(click.ClickException):
    """The command was right, and could not be done."""

    def __init__(self, cause: object) -> None:
        super().__init__(plain(redact(str(cause))))


class Mistake(Failure):
    """The settings or the arguments are wrong."""

    exit_code = 2


@contextlib.contextmanager
def refusing(*errors: type[Exception]) -> Iterator[None]:
    """Take `errors` to mean that the arguments are wrong."""
    try:
        yield
    except errors as error:
        raise Mistake(error) from None
