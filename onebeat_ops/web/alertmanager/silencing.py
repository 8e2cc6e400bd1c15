"""/silences and /silence/ID: the same silences as those of `onebeat silence`."""

from typing import Any
from uuid import UUID

import flask
import sqlalchemy as sa
from flask import Response, abort, request

from alerts.message import Message
from alerts.silences import Matcher, Silence, new
from alerts.store import silences
from onebeat import runtime
from onebeat_ops.web.alertmanager import filters
from onebeat_ops.web.alertmanager.wire import Body, Moment, cause, timestamp

# As in Alertmanager, a silence that would hold this is refused: it is a typo that holds everything.
_BLANK = Message("", "", "", "", "", "", 0)


class _PostedMatcher(Body):
    name: str
    value: str
    is_regex: bool = False
    is_equal: bool = True


class _Posted(Body):
    id: str | None = None
    matchers: list[_PostedMatcher]
    starts_at: Moment = None
    ends_at: Moment
    created_by: str = ""
    comment: str


def post_silence() -> Response:
    """One with an id replaces that silence, and gets a new id."""
    now = runtime.current().redis.fresh_now()
    try:
        posted = _Posted.model_validate_json(request.get_data())
        silence = _silence_of(posted, now)
    except ValueError as error:
        abort(400, cause(error))
    replaced = _find(posted.id) if posted.id else None

    def save(db: sa.Connection) -> None:
        if replaced:
            silences.end(db, replaced.id, now)
        silences.save(db, silence)

    runtime.current().ledger.write(save)
    return flask.jsonify(silenceID=silence.id)


def get_silences() -> Response:
    """The active ones, the pending and the expired, each with the nearest change first."""
    wanted, now = set(filters.matchers()), runtime.current().redis.fresh_now()
    found = [one for one in _all() if wanted <= set(one.matchers)]
    found.sort(key=lambda one: abs((one.starts_at if one.starts_at > now else one.ends_at) - now))
    states = filter(filters.wants, ("active", "pending", "expired"))
    return flask.jsonify(
        [_shown(one, now) for state in states for one in found if _state(one, now) == state]
    )


def get_silence(silence_id: UUID) -> Response:
    return flask.jsonify(_shown(_find(str(silence_id)), runtime.current().redis.fresh_now()))


def delete_silence(silence_id: UUID) -> Response:
    silence, now = _find(str(silence_id)), runtime.current().redis.fresh_now()
    runtime.current().ledger.write(lambda db: silences.end(db, silence.id, now))
    return Response()


def _silence_of(posted: _Posted, now: float) -> Silence:
    matchers = [Matcher(m.name, m.value, m.is_regex, m.is_equal) for m in posted.matchers]
    ends_at = posted.ends_at.timestamp() if posted.ends_at else 0
    if ends_at <= now:
        raise ValueError("endsAt must be in the future")
    starts_at = max(posted.starts_at.timestamp(), now) if posted.starts_at else now
    silence = new(matchers, posted.comment, posted.created_by, starts_at, ends_at)
    if silence.holds(_BLANK):
        raise ValueError("at least one matcher must not match the empty string")
    return silence


def _all() -> list[Silence]:
    return runtime.current().ledger.read(lambda db: silences.ending_after(db, 0))


def _find(silence_id: str) -> Silence:
    found = next((silence for silence in _all() if silence.id == silence_id), None)
    return found or abort(404, "there is no silence with this id")


def _state(silence: Silence, now: float) -> str:
    if silence.ends_at <= now:
        return "expired"
    return "active" if silence.starts_at <= now else "pending"


def _shown(silence: Silence, now: float) -> dict[str, Any]:
    starts_at = timestamp(min(silence.starts_at, silence.ends_at))
    return {
        "id": silence.id,
        "matchers": [
            {"name": m.name, "value": m.value, "isRegex": m.regex, "isEqual": m.equal}
            for m in silence.matchers
        ],
        "startsAt": starts_at,
        "updatedAt": starts_at,
        "endsAt": timestamp(silence.ends_at),
        "createdBy": silence.author,
        "comment": silence.reason,
        "status": {"state": _state(silence, now)},
    }
