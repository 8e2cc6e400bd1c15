"""A check that runs the user's SELECT. Each row is an alert whose kind is the check's name."""

import marshal
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from tempfile import SpooledTemporaryFile
from typing import Any

from pydantic import Field

from alerts import pipeline
from alerts.alert import Alert, key_of
from alerts.checks.check import Check, CheckError, raise_standing, shown
from alerts.checks.rows import RowReader
from alerts.checks.templates import Template
from onebeat import app_database
from onebeat.batches import batched
from onebeat.errors import Unavailable
from onebeat.settings import Settings
from onebeat.settings.sections import Duration

_PREVIEWED = 20
_IN_MEMORY = 4 * 2**20


class Query(Check):
    query: str = Field(min_length=1)
    title: Template = ""
    body: Template = ""
    labels: dict[str, Template] = Field(default_factory=dict)
    resolve: bool = False
    timeout: Duration = Field(app_database.TIMEOUT, le=1200)

    def run(self, name: str, settings: Settings) -> dict[str, Any]:
        # Read first: a subject that is raised while the query runs has not left its result.
        unseen = _firing(name) if self.resolve else set()

        def seen(batch: list[Alert]) -> list[Alert]:
            if unseen:
                unseen.difference_update([key_of(name, alert.subject) for alert in batch])
            return batch

        with self._result(name, settings) as (rows, batches):
            counts = raise_standing(map(seen, batches))
        if unseen:
            outcomes = pipeline.resolve_keys(sorted(unseen))
            counts["resolved"] = sum(outcome.status == "accepted" for outcome in outcomes)
        return {"rows": rows, **counts}

    def preview(self, name: str, settings: Settings) -> dict[str, Any]:
        with self._result(name, settings) as (rows, batches):
            first = islice(chain.from_iterable(batches), _PREVIEWED)
            return {"rows": rows, "alerts": [shown(alert) for alert in first]}

    @contextmanager
    def _result(self, name: str, settings: Settings) -> Iterator[tuple[int, Iterator[list[Alert]]]]:
        """The count of rows, and their alerts. A bad row raises last, so it costs no other.

        The rows wait in a file, so that the user's transaction ends before the first is raised.
        """
        with SpooledTemporaryFile(_IN_MEMORY) as spool:
            count, sizes = 0, []
            with app_database.reading(settings.app_database_url, self.timeout) as db:
                columns, result = app_database.stream(db, self.query)
                reader = RowReader(f"checks.{name}", columns, self.title, self.body, self.labels)
                for rows in batched(result, pipeline.BATCH):
                    count += len(rows)
                    sizes.append(spool.write(marshal.dumps(reader.read(rows))))
            spool.seek(0)
            yield count, (self._alerts(name, marshal.loads(spool.read(size))) for size in sizes)
        if reader.fault:
            raise CheckError(reader.fault)

    def _alerts(self, kind: str, findings: list[Any]) -> list[Alert]:
        usual, window = self.severity, self.window
        return [
            Alert(kind, subject, title, body, severity or usual, window, labels)
            for subject, title, body, severity, labels in findings
        ]


def _firing(kind: str) -> set[str]:
    try:
        # One with no subject was not raised by a row.
        return set(pipeline.firing_keys(kind)) - set(pipeline.firing_keys(kind, True))
    except Unavailable:  # Alerts still go. The next run with a ledger resolves.
        return set()
