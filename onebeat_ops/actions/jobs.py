"""Running, pausing and resuming jobs, and letting a stopped reconcile pass through."""

import contextlib
from collections.abc import Iterator

from onebeat import runtime
from onebeat.jobs import control, report
from onebeat_ops.actions.requests import Refused, Request, Result, once
from reconcile import records


def run_now(
    request: Request, job: str, force: bool = False, within: float = control.START_WITHIN
) -> Result:
    """Ask for a run, which expires unless a worker starts it `within` that many seconds.

    The result's `id` is the run's, for `report.run`. Its `detail` is for `launch.wait`.
    """
    from onebeat.jobs import launch  # It loads Celery, which would slow every other command.

    def work() -> Result:
        with _refusing():
            run = launch.start(runtime.current(), job, force, within)
        return Result("done", f"Asked for a run of {job}.", run.id, detail=run)

    return once(request, "run", job, work)


def pause(request: Request, job: str) -> Result:
    """The result's `detail` is the names of the jobs that `job` means."""
    return _switch(request, job, "pause")


def resume(request: Request, job: str) -> Result:
    return _switch(request, job, "resume")


def approve(request: Request, seen: str | None = None) -> Result:
    """Approve the missing sandboxes that stopped the last pass. The `detail` is how many.

    `seen` is the digest of the list that the person saw. It is refused if the list has changed.
    """

    def work() -> Result:
        with _refusing():
            count = records.approve(runtime.current().ledger, seen)
        if not count:
            return Result("unchanged", "No pass is waiting for approval.", detail=0)
        return Result("done", f"Missing sandboxes approved: {count:,}.", detail=count)

    return once(request, "approve", "reconcile.run", work)


def _switch(request: Request, job: str, action: str) -> Result:
    current = runtime.current()
    with _refusing():
        known = current.ledger.read(lambda db: report.jobs_named(db, job))
    names = sorted(each.shown for each in known)

    def work() -> Result:
        now, is_pause = current.redis.fresh_now(), action == "pause"
        with _refusing():
            current.ledger.write(
                lambda db: control.pause(db, job) if is_pause else control.resume(db, job, now)
            )
        which = names[0] if len(names) == 1 else f"{len(names):,} jobs of {job}"
        if all(bool(each.paused) == is_pause for each in known):
            state = "paused already" if is_pause else "not paused"
            return Result("unchanged", f"{which}: {state}.", detail=names)
        return Result("done", f"{action.capitalize()}d {which}.", detail=names)

    return once(request, action, names[0] if len(names) == 1 else job, work)


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except LookupError as error:
        raise Refused(str(error)) from error
