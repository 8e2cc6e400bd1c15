"""A task's arguments are part of a job's identity, and may be secret."""

import hashlib
from collections.abc import Iterator, Mapping

from onebeat.errors import describe, redact

_LONGEST_NAME = 200
_LONGEST_TEXT = 20_000


def job_name(name: str, arguments: str = "") -> str:
    """`name`, with a digest in place of any arguments and of whatever makes it too long."""
    if not arguments and len(name) <= _LONGEST_NAME:
        return name
    digest = hashlib.sha256(ascii((name, arguments)).encode()).hexdigest()
    return f"{name[:_LONGEST_NAME]}[{digest[:16]}]"


def describe_without(error: BaseException, arguments: object) -> str:
    """One line about `error`, with the text of each argument struck out."""
    # Before the line is shortened, which could leave the first half of a secret standing.
    cause = getattr(error, "orig", None) or error
    text = str(cause)[:_LONGEST_TEXT]
    words = _strike(text, arguments)
    if words == text:
        return describe(error)
    return type(cause).__name__ + describe(Exception(words)).removeprefix("Exception")


def text_without(text: str, arguments: object) -> str:
    """A traceback for the ledger. If it is too long, its middle is left out."""
    text = _strike(text, arguments)
    if len(text) > _LONGEST_TEXT:
        text = f"{text[: _LONGEST_TEXT // 2]}\n[...]\n{text[-_LONGEST_TEXT // 2 :]}"
    # SQLAlchemy's errors quote their statement's parameters on a line of their own.
    lines = (redact(line) for line in text.splitlines() if not line.startswith("[parameters: "))
    return "\n".join(lines).replace("\0", " ").encode(errors="replace").decode()


def _strike(text: str, arguments: object) -> str:
    for secret in sorted(set(_texts(arguments)), key=len, reverse=True):
        text = text.replace(secret, "***").replace(repr(secret)[1:-1], "***")
    return text


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str) and len(value) >= 4:
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
