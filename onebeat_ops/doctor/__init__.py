"""Tries everything that the settings name, and says how to mend what does not work."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Literal

from alerts.channels import ChannelError
from alerts.checks import CheckError
from onebeat import settings
from onebeat.errors import SettingsError, describe, redact
from onebeat.runtime import Runtime
from onebeat_ops.doctor import schedule, trials
from onebeat_ops.doctor.remedies import remedy
from reconcile.errors import PassFailed

_AT_ONCE = 4  # Hung servers are waited for side by side, and the user's database is not crowded.


@dataclass(frozen=True)
class Finding:
    name: str
    state: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str | None = None
    in_settings: bool = False
    """Whether the fault is a mistake in the settings, and not in what they name."""


def examine(runtime: Runtime, send: bool = False) -> list[Finding]:
    """With `send`, each channel gets a test message. Nothing else is sent."""
    source = str(settings.path()) if settings.path().exists() else "from the environment"
    if runtime.app and runtime.app.conf.get("onebeat"):
        source = f"the app's own, then {source}"
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        findings = pool.map(lambda trial: _try(*trial), _trials(runtime, send))
        return [Finding("settings", "ok", source), *findings]


def _trials(runtime: Runtime, send: bool) -> Iterator[tuple[str, Callable[[], str]]]:
    given = runtime.settings
    yield "redis_url", partial(trials.redis, runtime)
    if given.broker_url or runtime.app:
        yield "broker_url", partial(trials.broker, runtime)
    yield "database_url", partial(trials.ledger, runtime)
    yield "replicas", partial(trials.replicas, runtime)
    if runtime.app:
        yield "beat_scheduler", partial(schedule.scheduler, runtime.app)
        yield "beat_schedule", partial(schedule.entries, runtime.app)
    if given.token:
        yield "token", partial(trials.token, given)
    if given.app_database_url:
        yield "app_database_url", partial(trials.app_database, given)
    if not given.channels:
        yield "channels", partial(trials.no_channel, given)
    for name in given.channels:
        yield f"channels.{name}", partial(trials.channel, given, name, send)
    for name in given.checks:
        yield f"checks.{name}", partial(trials.check, given, name)
    if given.reconcile is not None:
        yield "reconcile", partial(trials.reconcile, given)


def _try(name: str, trial: Callable[[], str]) -> Finding:
    try:
        return Finding(name, "ok", trial())
    except trials.Concern as concern:
        state: Literal["warning", "failed"] = "failed" if concern.grave else "warning"
        return Finding(name, state, concern.detail, concern.remedy)
    except Exception as error:  # A channel or a provider from an entry point may raise anything.
        worded = isinstance(error, ChannelError | CheckError | PassFailed)
        cause = redact(str(error)) if worded else describe(error)
        mistake = isinstance(error, SettingsError)
        return Finding(name, "failed", cause, remedy(name, cause, mistake), mistake)
