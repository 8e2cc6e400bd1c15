"""Those who use Onebeat from outside its processes: a Celery producer, and an operator."""

import contextlib
import json
import time

from celery import Celery
from kombu.exceptions import OperationalError
from redis import RedisError

from tests.faults import plan
from tests.faults.history import Raise, Silence
from tests.rig import Site


def publish_tasks(broker_url: str, start: float, seconds: int) -> list[Raise]:
    """Publish `alerts.dispatch` messages: one in five a P0, and the others twice under one id."""
    options = {"socket_timeout": 1, "socket_connect_timeout": 1, "max_retries": 0}
    options["global_keyprefix"] = "onebeat:"  # As the app `tasks` has it.
    published = []
    with Celery(broker=broker_url, set_as_current=False) as app:
        app.conf.update(broker_transport_options=options, task_publish_retry=False)
        for number in range(seconds * plan.TASKS_A_SECOND):
            time.sleep(max(start + number / plan.TASKS_A_SECOND - time.time(), 0))
            if time.time() > start + seconds:
                break
            for copy, severity in enumerate(["P1", "P1"] if number % 5 else ["P0"]):
                began = time.time()
                each = Raise(f"{number}/{copy}", str(number), severity, began, began, "unknown")
                alert = {"subject": each.subject, "title": each.title, "severity": severity}
                published.append(each)
                with contextlib.suppress(OperationalError, RedisError):
                    app.send_task(
                        "alerts.dispatch",
                        kwargs={"kind": plan.TASK, "window": plan.LONG_WINDOW, **alert},
                        task_id=f"task-{number}",
                        queue="onebeat.alerts",
                    )
    return published


def add_later_silences(site: Site, start: float, seconds: int) -> list[Silence]:
    """Silence each group of quiet alerts but the first, as its time begins."""
    silences = []
    for at in range(plan.SILENCE_EVERY, seconds, plan.SILENCE_EVERY):
        time.sleep(max(start + at - time.time(), 0))
        silences.append(add_silence(site, at // plan.SILENCE_EVERY))
    return silences


def add_silence(site: Site, group: int, lasts: float = plan.SILENCE_FOR) -> Silence:
    asked = time.time()
    done = site.onebeat(
        *("silence", "add", plan.QUIET, "--label", f"group={group}"),
        *("--for", lasts, "--reason", "a trial", "--json"),
        check=False,
        env={"PROCESS": "operator"},
    )
    assert done.returncode in (0, 1), done.stderr
    answered, is_sure = time.time(), done.returncode == 0
    ends = json.loads(done.stdout)["ends_at"] if is_sure else answered + lasts
    return Silence(str(group), asked, answered, ends, is_sure)
