"""Onebeat's own Celery app: `celery -A tasks worker`, `beat` and `flower`.

The tasks themselves are declared in `alerts.hosting` and `reconcile.hosting`, where a project
with a `tasks` module of its own can reach them too.

`tasks/celeryconfig.py` is a link to the repository's `celeryconfig.py`. That name is not installed
at the top level, where Celery would load it into every app that has no settings of its own.
"""

from celery import Celery

import onebeat
from onebeat import name_clashes

if not name_clashes.step_aside(__name__):
    from tasks import celeryconfig

    app = Celery("onebeat")
    app.config_from_object(celeryconfig)
    onebeat.install(app)
