"""One alert for the app's database, in place of one from each job that needs it."""

import contextlib
from collections.abc import Iterator

from alerts import conditions
from alerts.alert import Alert, identify, key_of, kinds_in
from alerts.incidents import Source
from onebeat import runtime
from onebeat.errors import Unavailable, Unreachable
from onebeat.settings import Settings, sections
from onebeat.severities import NAMES

FAILED = "onebeat_check_failed"
SUBJECT = "app_database_url"


@contextlib.contextmanager
def watching(settings: Settings) -> Iterator[None]:
    """Around a job that uses the app's database."""
    try:
        yield
    except Unreachable as error:
        with contextlib.suppress(Unavailable):
            if settings.channels:
                # They often share a server. Then `onebeat_store_down` speaks for both.
                runtime.current().ledger.identity()
                source = Source(SUBJECT, starts_at=runtime.current().redis.now())
                conditions.report(_alert(settings, str(error)), source)
        raise
    if settings.channels:
        conditions.recover([key_of(FAILED, SUBJECT)])


def blind_jobs(settings: Settings) -> list[str]:
    return [*_queries(settings), *["reconcile"] * (settings.reconcile is not None)]


def _alert(settings: Settings, cause: str) -> Alert:
    """As severe as what the most severe check would have raised."""
    kinds, levels = kinds_in(settings), []
    for name in _queries(settings):
        severity = sections.expand(settings.checks[name].get("severity"), name)
        levels.append(identify(Alert(name, severity=severity), kinds).level)
    body = f"{cause}\nThese cannot run: {', '.join(blind_jobs(settings))}."
    severity = NAMES[max(levels)] if levels else "P1"
    return Alert(FAILED, SUBJECT, "The app's database cannot be reached", body, severity)


def _queries(settings: Settings) -> list[str]:
    return [name for name, table in settings.checks.items() if "query" in table]
