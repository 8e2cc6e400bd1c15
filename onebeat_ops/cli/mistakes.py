"""The two ways in which a command ends badly: one message each, and no traceback."""

import click


class Failure(click.ClickException):
    """The command was right, and could not be done."""

    def __init__(self, cause: object) -> None:
        super().__init__(str(cause))


class Mistake(Failure):
    """The settings or the arguments are wrong."""

    exit_code = 2
