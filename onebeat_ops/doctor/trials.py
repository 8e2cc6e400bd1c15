"""Each trial returns what it found in a line, or raises: `Concern`, or whatever went wrong."""

import contextlib
import time
from dataclasses import dataclass, replace

import sqlalchemy as sa

from alerts import channels, checks, text
from alerts.alert import Alert, identify
from onebeat import app_database as database
from onebeat.claims import Claims
from onebeat.durations import spell
from onebeat.errors import SettingsError, Unavailable
from onebeat.ledger.schema import touch
from onebeat.redis_client import Redis
from onebeat.runtime import Runtime
from onebeat.settings import Settings
from onebeat_ops import answers
from onebeat_ops.answers.status import missing_roles

_LARGEST_SKEW = 5


@dataclass
class Concern(Exception):
    """It answers, but something is amiss."""

    detail: str
    remedy: str
    grave: bool = False


def redis(runtime: Runtime) -> str:
    """Takes a claim, since a Redis that is full, read-only or without Lua still answers PING."""
    if not runtime.redis.configured:
        raise Concern(
            "it is not set, so alerts only reach this machine's console, and no job is scheduled",
            "Set redis_url for anything but a laptop, or run `onebeat up`.",
        )
    claims = Claims(runtime.redis, "doctor")
    claims.take([(runtime.replica, 0, 0)], "doctor", 1)
    skew = abs(runtime.redis.sync_clock() - time.time())
    # On a client of its own: some hosts forbid INFO, and that is no outage.
    with contextlib.closing(Redis(runtime.settings, runtime.app)) as client:
        try:
            lines = client.call("INFO").splitlines()
        except Unavailable:
            raise Concern(
                "it takes claims, but will not say whether it evicts keys",
                "Make sure that its maxmemory-policy is noeviction.",
            ) from None
    info = dict(line.split(":", 1) for line in lines if ":" in line)
    policy = info.get("maxmemory_policy", "noeviction")
    if policy != "noeviction" and info.get("maxmemory") != "0":
        raise Concern(
            f"it evicts keys when it is full ({policy}), which drops claims and queued tasks",
            "Set maxmemory-policy to noeviction, or use a Redis that is not also a cache.",
        )
    if skew > _LARGEST_SKEW:
        raise Concern(
            f"its clock and this machine's are {spell(skew)} apart",
            "Run NTP on both. While Redis is down, each replica goes by its own clock.",
        )
    return f"Redis {info.get('redis_version', '')} takes claims and evicts no keys"


def broker(runtime: Runtime) -> str:
    from onebeat.broker import Publisher

    runtime.part(Publisher).publish(lambda producer: None, timeout=5)
    return "it takes a connection"


def ledger(runtime: Runtime) -> str:
    revision = runtime.ledger.migrate()
    runtime.ledger.write(touch)
    return f"the ledger takes writes, and is at revision {revision}"


def replicas(runtime: Runtime) -> str:
    try:
        alive = [replica for replica in answers.replicas(runtime) if replica.alive]
    except (SettingsError, Unavailable):
        raise Concern("unknown without Redis", "Mend redis_url first.") from None
    users: dict[str, list[str]] = {}
    with contextlib.suppress(SettingsError, Unavailable):
        users[runtime.ledger.identity()] = ["this command"]
    for replica in alive:
        for name in replica.ledgers:
            users.setdefault(name, []).append(replica.name)
    if len(users) > 1:
        raise Concern(
            "they use different ledgers: " + " / ".join(map(", ".join, users.values())),
            "Give all one database_url. Across machines or containers, that means PostgreSQL.",
            grave=True,
        )
    if missing := missing_roles(alive, runtime.settings):
        raise Concern(
            ". ".join(missing),
            "Run `onebeat up`, or a worker and a beat of an app that calls onebeat.install(app).",
        )
    return "; ".join(f"{replica.name}: {', '.join(replica.alive)}" for replica in alive)


def token(settings: Settings) -> str:
    settings.require_token()
    return "it is long enough"


def app_database(settings: Settings) -> str:
    settings.require_app_database("checks and reconcile")
    with database.reading(settings.app_database_url, timeout=10) as db:
        db.execute(sa.select(1))
    return "it answers"


def no_channel(settings: Settings) -> str:
    raise Concern(
        "none is set, so no alert can be raised",
        'Add [channels.NAME] with a type, such as type = "console".',
        grave=bool(settings.checks),
    )


def channel(settings: Settings, name: str, send: bool) -> str:
    [one] = channels.load({name: settings.channels[name]}).values()
    if not send:
        return f"{one.type}: its settings are valid; --send tries it"
    test = Alert("onebeat_test", name, "A test from `onebeat doctor`", severity="P3")
    message = text.compose(identify(test, {}), time.time())
    one.deliver([message])
    if one.opens_incidents:  # So that the test alert leaves no open incident.
        end = replace(message, id=text.new_id(time.time()), resolved=True, severities=("P3",))
        one.deliver([end])
    return f"{one.type}: it accepted a test message"


def check(settings: Settings, name: str) -> str:
    found = checks.verify(settings, name)
    if "rows" in found:
        return f"the query has the columns it needs; rows now: {found['rows']:,}"
    if not found["up"]:
        raise Concern(
            f"the probe fails: {found['cause']}",
            "If the service is up, correct the probe's url, headers or status.",
        )
    return "the probe succeeds"


def reconcile(settings: Settings) -> str:
    from reconcile import passes

    return passes.verify(settings)
