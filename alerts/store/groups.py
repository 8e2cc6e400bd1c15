"""Stored groups and their members, and the messages that fall due for them."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from alerts import groups as rules
from alerts.alert import P0, key_of
from alerts.groups import Group, Member, Membership
from alerts.incidents import ACKNOWLEDGEMENT_LASTS, Incident
from alerts.message import Message
from alerts.store import incidents as stored
from alerts.store import messages, news
from alerts.store.messages import Outgoing
from alerts.store.tables import PENDING_BY_KEY, alerts, deliveries, groups, incidents, members
from onebeat.ledger.prepared import Prepared, among, listed
from onebeat.ledger.schema import upsert
from onebeat.settings.model import Route
from onebeat.severities import LEVELS

KEY_PREFIX = key_of(rules.KIND, ":")[:-1]
_theirs = sa.select(members.c.group_key).where(among(members.c.incident_id, "ids"))
_LOCK_THEIRS = Prepared(
    sa.select(groups.c.key)
    .where(groups.c.key.in_(_theirs))
    .order_by(groups.c.key)
    .with_for_update()
)
_TAKEN = Prepared(
    sa.select(*groups.c["key", "acked_by", "acked_until"]).where(
        among(groups.c.key, "keys"), groups.c.acked_until > sa.bindparam("now")
    )
)


def join(
    db: sa.Connection, joining: Sequence[tuple[Membership, Incident, Message]], now: float
) -> dict[str, tuple[str, float]]:
    """Add each incident to a group, after the given alert.

    Returns, for each incident that has joined an acknowledged group, who has it and until when.
    """
    rows: dict[str, dict[str, Any]] = {}
    joined, worst = list[dict[str, Any]](), defaultdict[str, int](int)
    for (route, values), incident, alert in joining:
        level, at = LEVELS[alert.severity], alert.accepted_at
        key, is_alone = key_for(route, values, incident.id), values is None
        worst[key] = max(worst[key], level)
        sent_at, due_at = (at, at) if is_alone else (None, at + route.group_wait)
        group = Group(key, route, values, worst[key], sent_at, sent_at, due_at=due_at)
        rows[key] = _row(group)
        joined.append(
            {"group_key": key, "incident_id": incident.id, "was_muted": False}
            | {"new_since": None if is_alone else at}
        )
    if not rows:
        return {}
    insert = upsert(db.dialect.name, groups)
    old, new = groups.c, insert.excluded
    is_worse = (new.level > old.level) | (new.level == P0)
    changes = {
        "route": new.route,
        "level": sa.case((new.sent_at.is_not(None) & is_worse, new.level), else_=old.level),
        "since": sa.func.coalesce(old.since, new.since),
        "sent_at": sa.func.coalesce(new.sent_at, old.sent_at),
        "acked_until": sa.case((is_worse, 0), else_=old.acked_until),
        "due_at": sa.case((old.due_at < new.due_at, old.due_at), else_=new.due_at),
    }
    either = insert.on_conflict_do_update(index_elements=["key"], set_=changes)
    db.execute(either, [rows[key] for key in sorted(rows)])
    insert = upsert(db.dialect.name, members)
    again = {"new_since": sa.func.coalesce(members.c.new_since, insert.excluded.new_since)}
    db.execute(
        insert.on_conflict_do_update(index_elements=list(members.primary_key), set_=again), joined
    )
    taken = {row.key: row for row in _TAKEN.rows(db, {"keys": listed(list(rows)), "now": now})}
    return {
        each["incident_id"]: (row.acked_by, row.acked_until)
        for each in joined
        if (row := taken.get(each["group_key"]))
    }


def wake(db: sa.Connection, incident_ids: Collection[str]) -> list[str]:
    """Have the groups of these incidents looked at now. Returns their keys, locked."""
    if not incident_ids:
        return []
    keys = [row.key for row in _LOCK_THEIRS.rows(db, {"ids": listed(list(incident_ids))})]
    if keys:
        change = groups.update().where(among(groups.c.key, "keys")).values(due_at=0)
        db.execute(change, {"keys": listed(keys)})
    return keys


def count_from(db: sa.Connection, incident_ids: Collection[str], since: float | None) -> None:
    """Note that the first alerts of these incidents are held back (None), or have been let go."""
    if keys := wake(db, incident_ids):
        alone = groups.update().where(among(groups.c.key, "keys"), groups.c.labels.is_(None))
        change = alone.where(groups.c.since.is_(None)) if since else alone
        db.execute(change.values(since=since, sent_at=since), {"keys": listed(keys)})


def acknowledge(db: sa.Connection, keys: Sequence[str], by: str, now: float) -> list[str]:
    """Take those of these groups that have no unanswered member left. Returns their keys."""
    unanswered = sa.exists().where(
        members.c.group_key == groups.c.key,
        incidents.c.id == members.c.incident_id,
        incidents.c.ending.is_(None),
        incidents.c.ends_at > now,
        incidents.c.acked_until <= now,
    )
    take = groups.update().where(among(groups.c.key, "keys"), ~unanswered).returning(groups.c.key)
    take = take.values(acked_by=by, acked_until=now + ACKNOWLEDGEMENT_LASTS)
    return list(db.scalars(take, {"keys": listed(keys)})) if keys else []


def due(db: sa.Connection, limit: int, now: float) -> list[str]:
    soonest = sa.select(groups.c.key).where(groups.c.due_at <= now).order_by(groups.c.due_at)
    return list(db.scalars(soonest.limit(limit)))


def members_of(db: sa.Connection, keys: Sequence[str]) -> dict[str, list[Member]]:
    query = (
        sa.select(*messages.COLUMNS, *(c.label(f"its_{c.name}") for c in stored.COLUMNS), members)
        .where(among(members.c.group_key, "keys"), incidents.c.id == members.c.incident_id)
        .where(alerts.c.id == incidents.c.alert_id)
        .order_by(incidents.c.opened_at)
    )
    found, start = defaultdict(list), len(messages.COLUMNS)
    for row in db.execute(query, {"keys": listed(keys)}):
        incident = Incident._make(row[start : start + len(stored.COLUMNS)])
        found[row.group_key].append(
            Member(incident, messages.read(row), row.new_since, row.was_muted)
        )
    return found


def advance(
    db: sa.Connection, keys: Sequence[str], muted: Collection[str], now: float, replica: str
) -> int:
    """Queue what these groups owe. Returns how many were not locked by another dispatcher."""
    mine = groups.select().where(among(groups.c.key, "keys"), groups.c.due_at <= now)
    locked = db.execute(mine.with_for_update(skip_locked=True), {"keys": listed(keys)}).all()
    before = members_of(db, [row.key for row in locked])
    outgoing, over = [], []
    for group in map(_group, locked):
        step = rules.step(group, before[group.key], muted, now)
        for send in step.sends:
            message = rules.compose(group, send, now)
            incident = max((m.incident for m in send.members), key=lambda each: each.level)
            outgoing.append(
                Outgoing(message, send.channels, "route", replica, incident_id=incident.id)
            )
        over += [group.key] * step.resolves
        _save(db, group.key, step, before[group.key])
    messages.enqueue(db, _without_piling_up(db, outgoing))
    if over:
        news.tell_resolved(db, over, now, replica)
    return len(locked)


def _without_piling_up(db: sa.Connection, outgoing: Sequence[Outgoing]) -> list[Outgoing]:
    """A reminder skips a channel that has yet to take the last message, and names its P0 alerts."""
    keys = [each.message.key for each in outgoing if each.message.event == "reminder"]
    if not keys:
        return list(outgoing)
    query = sa.select(*deliveries.c["key", "channel"]).where(among(deliveries.c.key, "keys"))
    behind = {tuple(row) for row in db.execute(query.where(PENDING_BY_KEY), {"keys": listed(keys)})}
    p0_ids, kept = news.p0_ids(db, keys), []
    for each in outgoing:
        if (message := each.message).event == "reminder":
            channels = [name for name in each.channels if (message.key, name) not in behind]
            message = replace(message, closes=p0_ids.get(message.key, ()))
            each = each._replace(message=message, channels=channels)
        kept += [each] * bool(each.channels)
    return kept


def _save(db: sa.Connection, key: str, step: rules.Step, before: Sequence[Member]) -> None:
    mine, after = members.c.group_key == key, {m.incident.id: m for m in step.members}
    if gone := [m.incident.id for m in before if m.incident.id not in after]:
        leave = members.delete().where(mine, among(members.c.incident_id, "ids"))
        db.execute(leave, {"ids": listed(gone)})
    if changed := [new for old in before if (new := after.get(old.incident.id, old)) != old]:
        change = members.update().where(mine, members.c.incident_id == sa.bindparam("own"))
        rows = [
            {"own": m.incident.id, "new_since": m.new_since, "was_muted": m.was_muted}
            for m in changed
        ]
        db.execute(change, rows)
    if step.group:
        db.execute(groups.update().where(groups.c.key == key), _row(step.group))
    else:
        db.execute(groups.delete().where(groups.c.key == key))


def key_for(route: Route, values: object, incident_id: str) -> str:
    """A route is known by its conditions and channels, so a change of its times keeps it."""
    identity = route.kind, route.severity, route.labels, route.channels
    words = json.dumps([identity, incident_id if values is None else values], sort_keys=True)
    return KEY_PREFIX + hashlib.sha256(words.encode()).hexdigest()[:32]


def _row(group: Group) -> dict[str, Any]:
    """The route is stored with it, so that any replica can act on it during a deploy."""
    values = None if group.values is None else json.dumps(group.values)
    row = group._asdict() | {"route": group.route.model_dump_json(exclude_defaults=True)}
    del row["values"]
    return row | {"labels": values}


def _group(row: Any) -> Group:
    values = None if row.labels is None else json.loads(row.labels)
    return Group(
        row.key, _route(row.route), values, *(getattr(row, name) for name in Group._fields[3:])
    )


_route = lru_cache(maxsize=256)(Route.model_validate_json)
