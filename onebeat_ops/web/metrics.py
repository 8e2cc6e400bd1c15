"""/metrics. Every figure is read from the stores, so each replica gives the same answer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import flask
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from onebeat import runtime
from onebeat.jobs import report
from onebeat.jobs.report import JobStatus
from onebeat_ops import answers
from onebeat_ops.answers import Status

MOST_JOBS = 1000
MOST_WAITING, MOST_FAILED = 1_000_000, 10_000
_ROLES = ("worker", "beat")

routes = flask.Blueprint("metrics", __name__)


@routes.get("/metrics")
def metrics() -> flask.Response:
    current = runtime.current()
    status, jobs = answers.status(current, limit=1), []
    if status.ledger.up:
        jobs = current.ledger.read(lambda db: report.jobs(db, status.at, MOST_JOBS))
        backlog = answers.backlog(current, most=MOST_WAITING)
        status = replace(status, backlog=backlog, failed=answers.failed(current, 0, MOST_FAILED))
    text = generate_latest(_Figures(status, jobs))
    return flask.Response(text, content_type="text/plain; version=0.0.4; charset=utf-8")


@dataclass
class _Figures(Collector):
    """What a store that is down would have told is left out, never given as zero."""

    status: Status
    jobs: list[JobStatus]

    def collect(self) -> Iterator[Metric]:
        status = self.status
        stores = [("redis", status.redis.up), ("ledger", status.ledger.up)]
        yield _gauge("store_up", "Whether the store answers this server.", "store", stores)
        if status.replicas is not None:
            alive = [(role, sum(role in r.alive for r in status.replicas)) for role in _ROLES]
            yield _gauge("replicas", "Replicas on which the role is alive.", "role", alive)
        yield from _of_alerts(status)
        yield from _of_jobs(self.jobs)


def _of_alerts(status: Status) -> Iterator[Metric]:
    if not (status.firing and status.failed):
        return
    firing = status.firing.by_severity.items()
    yield _gauge("alerts_firing", "Open incidents.", "severity", firing)
    marked = status.firing.by_state.items()
    yield _gauge("incidents", "Open incidents that are in this state.", "state", marked)
    backlog = status.backlog or []
    waiting = [(one.channel, one.waiting.number) for one in backlog]
    yield _gauge("deliveries_waiting", "Deliveries yet to arrive.", "channel", waiting)
    ages = [(one.channel, max(status.at - (one.since or status.at), 0)) for one in backlog]
    yield _gauge("deliveries_oldest_seconds", "How long the oldest has waited.", "channel", ages)
    names = dict.fromkeys([*(one.channel for one in backlog), *status.failed.by_channel])
    failing = [(name, name in status.failed.by_channel) for name in names]
    yield _gauge("channel_failing", "Whether a failed delivery is still owed.", "channel", failing)
    failed = status.failed.count.number
    yield GaugeMetricFamily("onebeat_deliveries_failed", "Given up, and still owed.", failed)
    active = sum(silence.starts_at <= status.at for silence in status.silences or ())
    yield GaugeMetricFamily("onebeat_silences_active", "Silences in force.", active)


def _of_jobs(jobs: list[JobStatus]) -> Iterator[Metric]:
    # The label is `name`, because Prometheus has a `job` of its own.
    for name, meaning, values in (
        ("last_success_timestamp_seconds", "Its last success.", [j.last_success for j in jobs]),
        ("next_due_timestamp_seconds", "Its next due time.", [j.next_due for j in jobs]),
        ("failures", "Its failures in a row.", [j.failures for j in jobs]),
        ("failing_since_timestamp_seconds", "The first of them.", [j.failing_since for j in jobs]),
        ("overdue", "Whether it is overdue.", [j.state == "overdue" for j in jobs]),
        ("paused", "Whether it is paused.", [j.paused for j in jobs]),
    ):
        yield _gauge(
            f"job_{name}", meaning, "name", zip((j.name for j in jobs), values, strict=True)
        )


def _gauge(
    name: str, meaning: str, label: str, values: Iterable[tuple[str, float | None]]
) -> Metric:
    family = GaugeMetricFamily(f"onebeat_{name}", meaning, labels=[label])
    for text, value in values:
        if value is not None:
            family.add_metric([text], value)
    return family
