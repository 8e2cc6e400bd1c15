"""The two ways Onebeat fails, and how a failure is put into words."""

import contextlib
import re
import sys
from collections.abc import Iterator

_PASSWORD = re.compile(r"(://[^\s:/@]*:)\S*(?=@)|([?&]\w*password=)[^&\s]*")
# An API's key may be anywhere past the host. The second form is how urllib3 and requests put it.
_PAST_THE_HOST = re.compile(r"(https?://[^\s/?]+|with url: )[/?]\S+")


class SettingsError(ValueError):
    """A mistake in the settings. The message names the place and the cause."""


class Unavailable(Exception):
    """A store raised, or did not answer in time. The message names the store and the cause."""


class Unreachable(Unavailable):
    """The app's own database takes no connection, or has dropped one."""

    WORDS = "app_database_url: cannot connect"


@contextlib.contextmanager
def exit_on_mistake() -> Iterator[None]:
    """End the process on a mistake in the settings, with one message and no traceback."""
    try:
        yield
    except SettingsError as error:
        print(f"Error: {error}", file=sys.__stderr__)
        raise SystemExit(2) from None


def redact(text: str) -> str:
    """Hide the password of every URL in `text`, and the path and query of a web address."""
    return _PAST_THE_HOST.sub(r"\1/***", _PASSWORD.sub(r"\1\2***", text))


def describe(error: BaseException) -> str:
    """One line for a log or the ledger, without a statement's parameters or a URL's secrets."""
    cause = getattr(error, "orig", None) or error
    words = redact(" ".join(str(cause)[:2000].replace("\0", " ").split()))[:500]
    if not isinstance(cause, SettingsError | Unavailable):
        words = f"{type(cause).__name__}: {words}".removesuffix(": ")
    return words.encode(errors="replace").decode()
