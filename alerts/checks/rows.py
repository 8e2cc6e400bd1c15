"""From a query's rows to the text of alerts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from alerts.checks import templates
from alerts.checks.templates import Fill, text
from onebeat import severities
from onebeat.errors import SettingsError

Finding = tuple[str, str, str, str | None, dict[str, str] | None]
"""An alert's subject, title, body, severity and labels."""


class RowReader:
    def __init__(
        self, place: str, columns: list[str], title: str, body: str, labels: Mapping[str, str]
    ) -> None:
        self.fault: str | None = None
        """What was wrong with the first bad row."""
        self._place, self._columns = place, columns
        # In any case, because PostgreSQL folds the names that SQLite keeps.
        self._names = [column.lower() for column in columns]
        self._subject = self._position("subject", "query")
        self._severity = self._names.index("severity") if "severity" in self._names else None
        self._title = self._prepare(title, "title")
        self._body = self._prepare(body, "body") if title or body else self._other_columns
        self._labels = {name: self._prepare(v, f"labels.{name}") for name, v in labels.items()}

    def read(self, rows: Iterable[Sequence[Any]]) -> list[Finding]:
        findings: list[Finding] = []
        for row in rows:
            if row[self._subject] is None or not (subject := text(row[self._subject])):
                self._note("a row's subject is NULL or empty")
                continue
            severity = None if self._severity is None else self._level(row[self._severity])
            labels = {k: fill(row) for k, fill in self._labels.items()} if self._labels else None
            findings.append((subject, self._title(row), self._body(row), severity, labels))
        return findings

    def _level(self, value: object) -> str | None:
        try:
            return None if value in (None, "") else severities.read(value)
        except ValueError as error:
            self._note(f"in a row, {error}")
            return None

    def _other_columns(self, row: Sequence[Any]) -> str:
        others = (at for at in range(len(row)) if at not in (self._subject, self._severity))
        return "\n".join(f"{self._columns[at]}: {text(row[at])}" for at in others)

    def _note(self, fault: str) -> None:
        self.fault = self.fault or f"{self._place}: {fault}"

    def _prepare(self, template: str, key: str) -> Fill:
        return templates.prepare(template, lambda column: self._position(column, key))

    def _position(self, column: str, key: str) -> int:
        name = column.strip().lower()
        if (count := self._names.count(name)) != 1:
            raise SettingsError(
                f"{self._place}.{key}: the query has {'more than one' if count else 'no'} column "
                f"named {column}; its columns are: {', '.join(self._columns) or 'none'}"
            )
        return self._names.index(name)
