"""A press of a button: one task, sent and then followed to its outcome."""

import time
import uuid
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from celery import exceptions
from celery.backends.base import DisabledBackend

from onebeat.errors import describe
from onebeat.threads import spawn

if TYPE_CHECKING:
    from celery import Task

FOLLOWED_FOR = 600.0


@dataclass
class Press:
    task: str
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    at: float = field(default_factory=time.time)
    outcome: str = "sending"
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def pending(self) -> bool:
        return self.outcome in ("sending", "waiting") and time.time() < self.at + FOLLOWED_FOR

    def end(self, outcome: str, **details: Any) -> None:
        self.details, self.outcome = details, outcome

    def learn_from(self, seen: Any) -> None:
        """Take the outcome from Flower's record of the task, for an app that stores no results."""
        if seen and seen.state == "SUCCESS":
            self.end("done", result=seen.result)
        elif seen and seen.state == "FAILURE":
            self.end("failed", error=seen.exception)


def press(task: "Task[Any, Any]", keywords: dict[str, Any]) -> Press:
    """Returns at once: a dead broker or a long pass must not hold up Flower's loop."""
    pressed = Press(task.name)
    spawn("button", lambda: _follow(pressed, task, keywords))
    return pressed


def stores_results(task: "Task[Any, Any]") -> bool:
    return not isinstance(task.backend, DisabledBackend)


def _follow(pressed: Press, task: "Task[Any, Any]", keywords: dict[str, Any]) -> None:
    """On one thread, because the rpc:// backend answers only the thread that asked."""
    try:
        sent = task.apply_async(
            kwargs=keywords, task_id=pressed.id, retry=False, ignore_result=False
        )
    except Exception as error:
        pressed.end("not sent", error=describe(error))
        return
    pressed.end("waiting")
    if stores_results(task):
        try:
            result = sent.get(timeout=FOLLOWED_FOR, propagate=False)
        except exceptions.TimeoutError:
            pressed.end("unknown", reason="no worker has answered in ten minutes")
        except Exception as error:
            pressed.end("unknown", error=describe(error))
        else:
            if isinstance(result, BaseException):
                pressed.end("failed", error=describe(result))
            else:
                pressed.end(**result)
