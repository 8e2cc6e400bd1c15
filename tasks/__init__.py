"""Onebeat's own Celery app: `celery -A tasks worker`, `beat` and `flower`.

The tasks themselves are declared in `alerts.hosting` and `reconcile.hosting`, where a project
with a `tasks` module of its own can reach them too.
"""

from celery import Celery

import celeryconfig
import onebeat

app = Celery("onebeat")
app.config_from_object(celeryconfig)
onebeat.install(app)
