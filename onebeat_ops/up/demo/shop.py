"""The demo's own scheduled task: plain Celery, with nothing of Onebeat's in it."""

import os
from pathlib import Path

from tasks import app


@app.task(name="shop.send_invoices")
def send_invoices() -> None:
    if Path(os.environ["DEMO_MAIL_OUTAGE"]).exists():
        raise ConnectionRefusedError("the mail server does not answer")


app.conf.beat_schedule["send-invoices"] = {"task": "shop.send_invoices", "schedule": 2}
