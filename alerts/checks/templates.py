"""Text with `{column}` in it. A column's value is put in once, and is never itself a template."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from string import Formatter
from typing import Annotated, Any

from pydantic import AfterValidator

Fill = Callable[[Sequence[Any]], str]


def text(value: object) -> str:
    """A column's value, exactly: a decimal keeps all its digits and gains no exponent."""
    if value is None:
        return "NULL"
    if isinstance(value, Decimal):
        return format(value, "f")
    return value.hex() if isinstance(value, bytes) else str(value)


def prepare(template: str, position_of: Callable[[str], int]) -> Fill:
    """A function from a row to `template`, filled in."""
    pattern, fields = "", []
    for literal, column, spec, _ in Formatter().parse(template):
        pattern += literal.replace("%", "%%")
        if column is not None:
            pattern += "%s"
            fields.append((position_of(column), spec))
    if not fields:
        constant = pattern % ()
        return lambda _: constant
    return lambda row: (
        pattern % tuple([_shaped(row[at], spec) if spec else text(row[at]) for at, spec in fields])
    )


def _shaped(value: object, spec: str) -> str:
    try:
        return format(value, spec)
    except (TypeError, ValueError):  # A NULL under {credits:.2f} must not cost the alert.
        return text(value)


def _check(template: str) -> str:
    try:
        if all(column != "" for _, column, _, _ in Formatter().parse(template)):
            return template
    except ValueError:
        pass
    raise ValueError("has a brace without a column; write {column}, or {{ and }} for braces")


Template = Annotated[str, AfterValidator(_check)]
