"""Sentry, django-celery-results and OpenTelemetry see a scheduled task as under stock beat."""

import sqlite3

from tests.jobs.project import outcomes, runs, wait_for_a_claiming_worker
from tests.rig import wait_for

APP = """
    import django, sentry_sdk
    from celery import signals
    from django.conf import settings
    from opentelemetry import trace
    from opentelemetry.instrumentation.celery import CeleryInstrumentor
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
    from sentry_sdk.integrations.celery import CeleryIntegration
    from sentry_sdk.transport import Transport

    settings.configure(
        INSTALLED_APPS=["django_celery_results"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "results.db"}},
    )
    django.setup()
    app.conf.update(result_backend="django-db", result_extended=True, result_expires=None)

    class Notes(Transport, SpanProcessor):
        def capture_envelope(self, envelope):
            for item in envelope.items:
                if item.type == "check_in":
                    body = item.payload.json
                    note(body["monitor_slug"], id=body["check_in_id"], status=body["status"])

        def on_end(self, span):
            note(span.name, trace=span.context.trace_id)

    sentry_sdk.init(
        "http://key@127.0.0.1/1",
        transport=Notes,
        integrations=[CeleryIntegration(monitor_beat_tasks=True)],
    )
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(Notes())
    CeleryInstrumentor().instrument()

    onebeat.install(app)
    from onebeat.jobs import entries
    entries.Entry.starts_at_once = True

    @app.task(name="works")
    def works():
        return 7

    @app.task(name="fails")
    def fails():
        raise ValueError("no luck")

    @app.task(name="meters", base=onebeat.WindowTask, safe_to_repeat=False)
    def meters():
        pass

    app.conf.beat_schedule = {
        f"{name} yearly": {"task": name, "schedule": crontab(0, 0, "*", 1, 1)}
        for name in ("works", "fails", "meters")
    }
"""


def test_a_run_has_one_check_in_one_result_and_one_span_however_often_it_is_published(
    project, site, redis_server
):
    shop = project(APP)
    site.activate()
    site.python("import tasks, django.core.management as m; m.call_command('migrate')")
    worker = site.worker()
    wait_for_a_claiming_worker()
    worker.stop()
    site.beat()
    wait_for(lambda: redis_server.client.llen("celery") == 3)
    wait_for(lambda: shop.notes("meters yearly"))
    firsts = redis_server.client.lrange("celery", 0, -1)
    redis_server.client.delete("celery")
    wait_for(lambda: redis_server.client.llen("celery") == 3, what="the copies")
    redis_server.client.lpush("celery", *firsts)
    worker = site.worker(concurrency=1)
    wait_for(lambda: worker.output().count("skipped: ") >= 3)

    assert outcomes("works yearly") == ["succeeded"]
    for task, status in (("works", "ok"), ("fails", "error"), ("meters", "ok")):
        check_ins = shop.notes(f"{task} yearly")
        assert [each["status"] for each in check_ins] == ["in_progress", status]
        assert len({each["id"] for each in check_ins}) == 1
        [span] = shop.notes(f"run/{task}")
        assert span["trace"] in [each["trace"] for each in shop.notes(f"apply_async/{task}")]
    with sqlite3.connect(site.folder / "results.db") as results:
        columns = "task_id, task_name, periodic_task_name, status"
        rows = results.execute(f"SELECT {columns} FROM django_celery_results_taskresult").fetchall()
    assert (runs("works yearly")[0].id, "works", "works yearly", "SUCCESS") in rows
    assert sorted(row[3] for row in rows) == ["FAILURE", "SUCCESS", "SUCCESS"]
