"""Each action is recorded with who did it, and doing it twice does it once."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import alerts
from onebeat import runtime
from onebeat.errors import Unavailable
from onebeat_ops import actions, answers
from onebeat_ops.actions import Refused, Request, Result


@pytest.fixture
def current(any_site):
    any_site.activate()
    return runtime.current()


def test_requests_with_one_token_act_once_even_at_the_same_moment(current):
    request, done = Request("on-call", "page"), []

    def work():
        time.sleep(0.2)
        done.append(1)
        return Result("done", "Sent.", "an-id")

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: actions.once(request, "test", "x", work), range(4)))
    assert done == [1] and {(r.outcome, r.id) for r in results} == {("done", "an-id")}
    assert sum(result.is_repeat for result in results) == 3
    [record] = answers.activity(current)
    assert (record.author, record.via, record.words) == ("on-call", "page", "Sent.")


def test_a_refusal_leaves_no_record_and_a_broken_action_is_not_tried_again(current, monkeypatch):
    def fail(error):
        raise error

    monkeypatch.setattr("onebeat_ops.actions.requests._WAIT_FOR_FIRST", 0)
    request = Request("on-call", "page")
    with pytest.raises(Refused):
        actions.once(request, "test", "x", lambda: fail(Refused("no")))
    assert answers.activity(current) == []
    with pytest.raises(Unavailable):
        actions.once(request, "test", "x", lambda: fail(Unavailable("half way")))
    assert actions.once(request, "test", "x", pytest.fail).outcome == "unknown"


def test_an_old_page_does_not_act_on_a_later_incident_of_the_same_key(current):
    first = alerts.send("disk", 1, severity="P1").id
    assert actions.resolve(Request("on-call", "page"), first).outcome == "done"
    alerts.send("disk", 1, severity="P1")
    for act in (actions.acknowledge, actions.resolve):
        assert act(Request("late", "page"), first).outcome == "unchanged"
    [incident] = answers.firing(current).alerts
    assert incident.acked_by is None
    story = answers.timeline_of(current, answers.incident(current, first))
    assert [e.detail for e in story.events if e.what == "resolved"] == ["resolved by on-call"]


def test_a_preview_names_what_a_silence_then_holds(current):
    for subject, severity in enumerate(("P0", "P2")):
        alerts.send("disk.full", subject, severity=severity)
    alerts.send("other", 1)
    matchers = [actions.matcher("kind", "disk.*")]
    preview = actions.preview(matchers)
    assert [[m.severity for _, m in its] for its in (preview.held, preview.spared)] == [
        ["P2"], ["P0"],
    ]  # fmt: skip
    request = Request("on-call", "page")
    made = [actions.silence(request, matchers, "moving", time.time() + 60) for _ in range(2)]
    assert len(answers.status(current).silences) == 1
    held = [each for each in answers.firing(current).alerts if each.silenced_by == made[0].id]
    assert [each.incident_id for each in held] == [incident for incident, _ in preview.held]
