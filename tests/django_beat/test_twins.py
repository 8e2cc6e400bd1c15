from celery import Celery

from onebeat.jobs import entries
from onebeat.jobs.django_beat.rows import Row
from onebeat.jobs.django_beat.twins import Twins


def test_a_row_like_an_entry_but_for_another_queue_is_a_job_of_its_own():
    app = Celery(set_as_current=False)
    app.conf.beat_schedule = {"entry": {"task": "note", "schedule": 20, "args": [1]}}
    twins = Twins(app, entries.definitions(app), "UTC")
    row = Row(1, "row", "note", timing=("interval", 20, "seconds"), args="[1]", date_changed=1e9)

    assert twins.note("row", row, 1e9)
    assert not twins.note("row", row._replace(queue="other"), 1e9)
