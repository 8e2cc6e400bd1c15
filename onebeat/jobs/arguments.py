"""A task's arguments are part of a job's identity, and may be secret."""

import hashlib
from collections.abc import Iterator, Mapping

from onebeat.errors import describe

_LONGEST_NAME = 200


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
    words = text = str(cause)[:20_000]
    for secret in sorted(set(_texts(arguments)), key=len, reverse=True):
        words = words.replace(secret, "***").replace(repr(secret)[1:-1], "***")
    if words == text:
        return describe(error)
    return type(cause).__name__ + describe(Exception(words)).removeprefix("Exception")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str) and len(value) >= 4:
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
