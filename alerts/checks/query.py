"""A check that runs the user's SELECT. Each row is an alert whose kind is the check's name."""

import marshal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from tempfile import SpooledTemporaryFile
from typing import Any

from pydantic import Field

from alerts import pipeline
from alerts.alert import Alert
from alerts.checks import blindness
from alerts.checks.check import Check, CheckError, shown
from alerts.checks.findings import Findings
from alerts.checks.rows import RowReader
from alerts.checks.templates import Template
from onebeat import app_database
from onebeat.batches import batched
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
    failures: int = Field(1, ge=1)
    recover_after: Duration | None = None
    timeout: Duration = Field(app_database.TIMEOUT, le=1200)

    def run(self, name: str, settings: Settings) -> dict[str, Any]:
        findings = Findings(name, self.failures, self.recover_after)
        with ExitStack() as stack:
            with blindness.watching(settings):
                rows, batches = stack.enter_context(self._result(name, settings))
            for batch in batches:
                findings.add(batch)
            findings.save_streaks()
        findings.finish(self.resolve)
        return {"rows": rows, **+findings.counts}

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
