"""What each button does. Each is recorded in the ledger, and done once for each request."""

import queue
import threading
import uuid
from contextlib import closing
from typing import Any

from alerts import text
from onebeat import runtime, severities
from onebeat.broker import Publisher
from onebeat.errors import Unavailable, describe
from onebeat.jobs import control
from onebeat.threads import spawn
from onebeat_ops import actions
from onebeat_ops.actions import Refused, Request, Result
from onebeat_ops.flower.scheduled import Scheduled
from reconcile.report import Report

VIA = "flower"
PREVIEW, TEST_ALERT = "preview", "test alert"
KIND, SUBJECT = "test_alert", "flower"
_LINES = 8
_WIDTH = 200

previewing: set[str] = set()
"""The tokens of the previews that this process is making."""
_one_preview = threading.Lock()


def run_now(request: Request, job: str) -> None:
    if not job.isprintable():
        raise Refused("there is no such job")
    # Without force, a job with windows would nearly always find that beat had run this one.
    force = runtime.current().part(Scheduled).may_force(job)
    actions.run_now(request, job, force, control.START_WITHIN)


def send_test_alert(request: Request, title: str, severity: str) -> None:
    """Through a worker, which tests more, and needs no channel's secret here."""
    try:
        severity = severities.read(severity)
    except ValueError as error:
        raise Refused(str(error)) from None
    current, title = runtime.current(), text.fit(title, text.TITLE)
    app: Any = current.app
    target = f"{severity} {title}"
    # The task's id is the alert's, so a repeat is one alert even while the ledger is down.
    alert_id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{request.token} {target}"))
    # The shortest window, so that every press is sent.
    alert = {"kind": KIND, "subject": SUBJECT, "window": 0.001}
    alert |= {"title": title, "severity": severity}
    options = {"task_id": alert_id, "expires": control.START_WITHIN, "retry": False}
    has_begun = threading.Event()

    def publish(producer: Any) -> None:
        has_begun.set()
        # To await a result, Celery would use a connection that has no deadline.
        task.apply_async(kwargs=alert, producer=producer, ignore_result=True, **options)

    def work() -> Result:
        try:
            with closing(Publisher(current)) as publisher:
                publisher.publish(publish)
        except Unavailable as error:
            is_redis = app.connection_for_write().transport.driver_type == "redis"
            broker = "Redis" if is_redis else "the broker"
            if not has_begun.is_set():
                raise Refused(f"the alert did not reach {broker}. {error}") from None
            return Result("unknown", f"It may have reached {broker}. {error}", alert_id)
        return Result("done", "Asked a worker for a test alert.", alert_id)

    if not (task := app.tasks.get("alerts.dispatch")):
        raise Refused("Onebeat's tasks were not registered when Flower started")
    actions.once(request, TEST_ALERT, target, work, needs_ledger=False)
    if not current.ledger.up:
        raise Unavailable(
            "The test alert may have gone. The ledger is down, so look for it in the channels."
        )


def preview(request: Request) -> None:
    """In this process, as on the command line. Returns once it has begun: it may take minutes."""
    news: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def work() -> Result:
        if not _one_preview.acquire(blocking=False):
            raise Refused("a preview is under way")
        previewing.add(request.token)
        news.put(None)
        try:
            from reconcile import passes

            return _told(passes.preview())
        except Exception as error:
            return Result("unchanged", f"The preview failed: {describe(error)}")
        finally:
            previewing.discard(request.token)
            _one_preview.release()

    def record() -> None:
        try:
            actions.once(request, PREVIEW, "reconcile.run", work)
        except Exception as error:
            news.put(error)
        news.put(None)

    if request.token not in previewing:
        spawn("preview", record)
        if error := news.get():
            raise error


def _told(report: Report) -> Result:
    """It is "done" only if a pass would go through and leave no sandbox out."""
    counts = {k: v for k, v in report.summary().items() if k not in ("changed", "stop")}
    lines = [f"The guard would stop this pass: {report.stop}."] if report.stop else []
    lines.append(f"Nothing was written ({', '.join(f'{k}: {v:,}' for k, v in counts.items())}).")
    skipped = [f"Skipped {name}: {why}" for name, why in report.skipped.items()]
    for found in (skipped, report.changes):
        lines += [text.fit(each, _WIDTH) for each in found[:_LINES]]
        if len(found) > _LINES:
            more = len(found) - _LINES
            lines.append(f"And {more:,} more, which `onebeat run reconcile --dry-run` lists.")
    return Result("unchanged" if report.stop or skipped else "done", "\n".join(lines))
