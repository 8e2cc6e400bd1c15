"""An app that has Onebeat installed beside it and never imports it."""

from pathlib import Path

from tests.rig.site import PROGRAMS, Site, wait_until_ready

_SHOP = """
import sys
from celery import Celery

app = Celery("shop", broker="{url}", backend="{url}", include=["tasks.mail"])

@app.task(name="imported")
def imported():
    return [name for name in ("alerts", "celeryconfig", "onebeat.runtime") if name in sys.modules]
"""


def assert_a_stranger_is_left_alone(site: Site, url: str, programs: Path = PROGRAMS) -> None:
    site.config.unlink()
    del site.env["ONEBEAT_CONFIG"]
    site.write("shop.py", _SHOP.format(url=url))
    # With no __init__.py, so that Python prefers the `tasks` that Onebeat installs.
    site.write(
        "tasks/mail.py", "import celery\n@celery.shared_task(name='mail')\ndef a(): return 1"
    )
    celery, python = programs / "celery", programs / "python"
    worker = site.spawn(celery, "-A", "shop", "worker", "-P", "gevent", "-l", "INFO")

    bare = "import celery\n@celery.shared_task\ndef a(): return 7\nprint(a.apply().get())"
    assert site.run(python, "-c", bare).stdout == "7\n"
    wait_until_ready(worker)
    assert "pong" in site.run(celery, "-b", url, "inspect", "ping", "--timeout", 3).stdout
    ask = "from shop import app; print([app.send_task(t).get(30) for t in ('mail', 'imported')])"
    assert site.run(python, "-c", ask).stdout == "[1, []]\n"
