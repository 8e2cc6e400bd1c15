import pytest

APP = """
import pathlib
from celery import Celery
import onebeat

app = Celery("shop", broker={broker!r})
app.conf.beat_scheduler = "onebeat:Scheduler"
app.conf.beat_schedule = dict(tick=dict(task="tick", schedule=1))
onebeat.install(app)

@app.task(name="tick")
def tick():
    with open("ticks", "a") as file:
        file.write(".")
"""


class Shop:
    """A user's app on `site`, whose one task is scheduled every second."""

    def __init__(self, site) -> None:
        self.site = site
        self.write()

    def write(self, more: str = "", broker: str | None = None) -> None:
        app = APP.format(broker=broker or self.site.settings["redis_url"])
        self.site.write("shop.py", app + more)
        self.site.write("ticks", "")

    def ticks(self) -> int:
        return len((self.site.folder / "ticks").read_text())

    def start(self, *worker_options):
        beat = self.site.beat(app="shop", wait=False)
        return self.site.worker(*worker_options, app="shop", concurrency=1), beat


@pytest.fixture
def shop(site):
    return Shop(site)
