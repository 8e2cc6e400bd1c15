"""What an exception means for a run, in Celery's terms, with the task's arguments struck out."""

import traceback
from datetime import datetime

from celery.exceptions import Ignore, Reject, Retry, SoftTimeLimitExceeded

from onebeat.jobs.arguments import describe_without, text_without
from onebeat.jobs.model import CRASHED, FAILED, RETRYING, SUCCEEDED, TIMED_OUT, Ending


def of_error(error: BaseException, arguments: object, now: float, trace: str = "") -> Ending:
    """`trace` is the formatted traceback, where the exception no longer carries its own."""
    if isinstance(error, Ignore):  # How a task says that it has ended with no result.
        return Ending(SUCCEEDED)
    cause = (error.exc or error) if isinstance(error, Retry) else error
    ending = Ending(
        FAILED if isinstance(error, Exception) else CRASHED,
        describe_without(cause, arguments),
        text_without(trace or "".join(traceback.format_exception(cause)), arguments),
    )
    if isinstance(error, Retry):
        when = error.when
        at = when.timestamp() if isinstance(when, datetime) else now + float(when or 0)
        return ending._replace(outcome=RETRYING, retry_at=at)
    if isinstance(error, SoftTimeLimitExceeded):
        return ending._replace(outcome=TIMED_OUT, error="it ran past its soft time limit")
    return ending._replace(again=isinstance(error, Reject) and bool(vars(error)["requeue"]))
