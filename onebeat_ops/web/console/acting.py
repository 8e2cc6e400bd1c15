"""The buttons. Each posts here, and comes back to its page, which shows the recorded result."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from urllib.parse import parse_qsl, urlencode

import flask
from flask import abort, g, request
from flask.typing import ResponseReturnValue

from alerts import text
from onebeat import runtime
from onebeat.errors import Unavailable
from onebeat.jobs import report
from onebeat_ops import actions, answers
from onebeat_ops.actions import Refused, Request, Result
from onebeat_ops.web import access
from onebeat_ops.web.console.display import argument

MOST_SELECTED = 200

routes = flask.Blueprint("acting", __name__)


def _retry(asked: Request, target: str) -> Result:
    """The target is a channel, a line break, and an alert's id. Either may be empty, for all."""
    channel, _, alert_id = target.replace("\r", "").partition("\n")
    return actions.retry(asked, alert_id or None, channel or None)


def _run(asked: Request, name: str) -> Result:
    """A window that is done is run again only if the job says that this is safe."""
    current = runtime.current()
    job = current.ledger.read(lambda db: report.job(db, name, current.redis.now()))
    replicas = answers.replicas(current)  # With Redis down this raises, and so names the cause.
    if not current.app and not any("beat" in each.alive for each in replicas):
        raise Refused("no beat is alive to publish the run")
    return actions.run_now(asked, name, force=bool(job and job.safe_to_repeat and not job.paused))


_ACTIONS: dict[str, Callable[[Request, str], Result]] = {
    "acknowledge": actions.acknowledge,
    "resolve": actions.resolve,
    "end-silence": actions.end_silence,
    "retry": _retry,
    "run": _run,
    "pause": actions.pause,
    "resume": actions.resume,
    "approve": actions.approve,
}


@routes.post("/do/<action>")
def act(action: str) -> ResponseReturnValue:
    """A row's button names its own target. Any other acts on the rows that are ticked."""
    do = _ACTIONS.get(action) or abort(404)
    given = request.args.getlist("target") or request.form.getlist("target")
    targets = [text.fit(target, text.SUBJECT) for target in dict.fromkeys(given)]
    return perform([partial(_with_target, do, target) for target in targets], way_back())


def perform(
    steps: Sequence[Callable[[Request], Result]],
    then: str,
    refused: Callable[[str], ResponseReturnValue] | None = None,
) -> ResponseReturnValue:
    """If a step is refused, the page says why and can send the same form again.

    A form that has fields gives `refused`, to show itself with the reason.
    """
    faults, status = [], 409
    try:
        asked = Request(g.name, "page", request.form.get("token", ""))
        if not 0 < len(steps) <= MOST_SELECTED:
            raise Refused(f"tick from 1 to {MOST_SELECTED} rows first")
        for step in steps:
            try:
                step(asked)
            except Refused as error:
                faults.append(str(error))
    except Refused as error:
        faults.append(str(error))
    except Unavailable as error:
        faults, status = [*faults, str(error)], 503
    if faults and refused:
        return refused(faults[0])
    if faults:
        done = recorded(request.form.get("token", ""))
        page = flask.render_template("refused.html", faults=faults, done=done, back=way_back())
        return page, status
    path, _, query = then.partition("?")
    arguments = [pair for pair in parse_qsl(query) if pair[0] != "done"]
    return flask.redirect(f"{path}?{urlencode([*arguments, ('done', asked.token)])}", 303)


def way_back() -> str:
    return access.own_path(request.form.get("back", ""))


def recorded(token: str) -> list[answers.Action]:
    with contextlib.suppress(Unavailable):
        if token and token.isprintable():
            return answers.activity(runtime.current(), MOST_SELECTED, token=token)[::-1]
    return []


@routes.app_template_global()
def just_done() -> list[answers.Action]:
    """What the form that led here did, as the ledger has it."""
    return recorded(argument("done")) if g.get("name") else []


def _with_target(do: Callable[[Request, str], Result], target: str, asked: Request) -> Result:
    return do(asked, target)
