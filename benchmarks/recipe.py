"""The plain recipe, which Onebeat is measured against: a task per alert, `SET NX EX`, a POST.

    RECIPE_REDIS_URL=redis://127.0.0.1:6379/0 RECIPE_WEBHOOK_URL=http://127.0.0.1:8000 \\
        celery -A benchmarks.recipe worker

It imports nothing of Onebeat's, and leaves Celery's settings alone but for ignoring results.
"""

import json
import os

import redis
import urllib3
from celery import Celery
from celery_once import QueueOnce

REDIS_URL = os.environ["RECIPE_REDIS_URL"]
WEBHOOK_URL = os.environ["RECIPE_WEBHOOK_URL"]
WINDOW = 900

app = Celery("recipe", broker=os.environ.get("RECIPE_BROKER_URL", REDIS_URL))
app.conf.task_ignore_result = True
app.conf.ONCE = {
    "backend": "celery_once.backends.Redis",
    "settings": {"url": REDIS_URL, "default_timeout": WINDOW},
}

# Both connect at first use, so each child of a worker has connections of its own.
claims = redis.Redis.from_url(REDIS_URL, socket_timeout=1.5, socket_connect_timeout=1.5)
http = urllib3.PoolManager(timeout=10)


def is_first(key: str, window: int) -> bool:
    """Take the claim. If Redis does not answer, go ahead."""
    try:
        return bool(claims.set(f"recipe:{key}", 1, nx=True, ex=window))
    except redis.RedisError:
        return True


def post(kind: str, subject: str | int, title: str) -> None:
    """The body has the shape of Onebeat's webhook, so that one receiver reads both."""
    data = {"kind": kind, "subject": str(subject), "title": title}
    body = json.dumps({"type": "alert.firing", "data": data})
    headers = {"Content-Type": "application/json"}
    response = http.request("POST", WEBHOOK_URL, body=body, headers=headers)
    if response.status >= 300:
        raise RuntimeError(f"the channel answered {response.status}")


@app.task(name="recipe.send")
def send(kind, subject, title="", window=WINDOW, severity="P2"):
    if severity == "P0" or is_first(f"{kind}:{subject}:{severity}", window):
        post(kind, subject, title)


@app.task(
    name="recipe.send_once",
    base=QueueOnce,
    once={"keys": ["kind", "subject"], "graceful": True},
)
def send_once(kind, subject, title=""):
    """With celery-once the caller takes the lock, so a repeat is never queued."""
    post(kind, subject, title)


# celery-once frees its lock when the task ends. A window needs it to stand until it expires.
send_once.after_return = lambda *_: None
