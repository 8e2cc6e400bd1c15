"""Each service that takes a POST gets a valid message, and its errors are understood."""

import html
import logging
import re
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest
import standardwebhooks

from alerts.channels import ChannelError
from tests.channels.samples import FIRING, load, message, pointed_at, storm
from tests.rig import Answer

CHATS = ["slack", "discord", "telegram", "apprise"]
ALL = [*CHATS, "webhook", "pagerduty"]


def sent(receiver, type, alert=FIRING, **more):
    pointed_at(receiver, type, **more).send(alert)
    return receiver.requests[-1].json


def failure(receiver, type, answer) -> ChannelError:
    receiver.script(answer)
    with pytest.raises(ChannelError) as caught:
        sent(receiver, type)
    return caught.value


def units(text):
    return len(text.encode("utf-16-le")) // 2


def test_a_webhook_has_the_documented_shape_and_a_valid_signature(receiver):
    secret = "whsec_" + b64encode(bytes(range(32))).decode()
    sent(receiver, "webhook", message(title="é 🙂"), secret=secret, headers={"X-Team": "ops"})
    [request] = receiver.requests
    assert standardwebhooks.Webhook(secret).verify(request.body, dict(request.headers)) == {
        "type": "alert.firing",
        "timestamp": "2027-01-02T09:30:00Z",
        "data": {
            "id": "id-1",
            "kind": "low_credits",
            "subject": "42",
            "severity": "P2",
            "title": "é 🙂",
            "body": "Two apps are published.",
            "labels": {"plan": "pro"},
            "repeats": 1200,
        },
    }
    assert (request.headers["webhook-id"], request.headers["x-team"]) == ("id-1", "ops")
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(b"other").verify(request.body, dict(request.headers))


def test_a_webhook_tells_a_resolve_from_a_firing(receiver):
    assert sent(receiver, "webhook", message(resolved=True))["type"] == "alert.resolved"


@pytest.mark.parametrize("type", CHATS)
def test_a_message_says_what_happened_to_whom_and_how_often(receiver, type):
    text = str(sent(receiver, type)).replace("\\\\", "")
    for part in ("[P2] Builder 42 has 3 credits left", "kind: low_credits", "subject: 42"):
        assert part in text
    for part in ("Two apps are published.", "plan: pro", "repeats: 1,200"):
        assert part in text
    assert "RESOLVED" in str(sent(receiver, type, message(resolved=True)))


@pytest.mark.parametrize("type", CHATS)
def test_a_storm_is_one_digest(receiver, type):
    pointed_at(receiver, type).send_digest(storm())
    [request] = receiver.requests
    for part in ("4,990 firing, 10 resolved", "f0: Builder f0 is low", "and 4,985 more"):
        assert part in str(request.json)


@pytest.fixture(params=["&", "🙂", "\\*", " @a"])
def oversized(request):
    """Messages of three times any limit, whose cut falls at each place in an escape."""
    texts = ["x" * shift + request.param * 12300 for shift in range(5)]
    return [message(title=t, body=t, labels={"long": t}) for t in texts]


def test_slack_gets_a_valid_shortened_message(receiver, oversized):
    for alert in oversized:
        header, *sections, context = sent(receiver, "slack", alert)["blocks"]
        assert units(header["text"]["text"]) <= 150
        for part in (header["text"], *(each["text"] for each in sections), *context["elements"]):
            assert units(part["text"]) <= 3000 and part["text"].endswith("…")
            assert html.escape(html.unescape(part["text"]), quote=False) == part["text"]


def test_discord_gets_a_valid_shortened_message(receiver, oversized):
    for alert in oversized:
        content = sent(receiver, "discord", alert)["content"]
        assert 1900 < units(content) <= 2000 and "subject: 42" in content
        bare = re.sub(r"\\[\\*_\[\]]", "", content)
        assert "\\" not in bare and bare.count("*") == 4


def test_telegram_and_pagerduty_get_a_valid_shortened_message(receiver, oversized):
    for alert in oversized:
        payload = sent(receiver, "telegram", alert)
        assert 4000 < units(payload["text"]) <= 4096 and "subject: 42" in payload["text"]
        assert payload["entities"][0]["length"] == units(payload["text"].split("\n")[0])
        assert units(sent(receiver, "pagerduty", alert)["payload"]["summary"]) <= 1024


LOUD = message(title="<!channel> @everyone [x](https://example.com/a_b?c&d) *y* me@example.com")


def test_text_stays_text_in_slack(receiver):
    payload = sent(receiver, "slack", LOUD)
    header, _, context = payload["blocks"]
    assert "<!channel>" not in str(payload) and header["text"]["type"] == "plain_text"
    assert context["elements"][1]["text"] == "<https://example.com/a_b?c&amp;d>"


def test_text_stays_text_in_discord(receiver):
    payload = sent(receiver, "discord", LOUD)
    assert payload["allowed_mentions"] == {"parse": []}
    assert r"\[x\](https://example.com/a_b?c&d) \*y\*" in payload["content"]
    assert receiver.requests[0].path.endswith("?wait=true")


@pytest.mark.parametrize("type", ["telegram", "apprise"])
def test_no_mention_rings_where_the_service_cannot_turn_them_off(receiver, type):
    payload = sent(receiver, type, LOUD)
    assert "@everyone" not in str(payload) and "<!channel>" not in str(payload)
    assert "me@example.com" in str(payload) and "parse_mode" not in payload


def test_telegram_is_called_as_the_bot(receiver):
    payload = sent(receiver, "telegram", topic_id=7)
    assert receiver.requests[0].path == "/bot123:hush/sendMessage"
    assert (payload["chat_id"], payload["message_thread_id"]) == ("-100", 7)


FINAL = {
    "webhook": {410},
    "slack": {400, 403, 404, 410},
    "discord": {400, 401, 403, 404},
    "telegram": {400, 401, 403, 404},
    "pagerduty": {400},
    "apprise": set(),
}


@pytest.mark.parametrize("type", ALL)
def test_only_what_the_service_calls_final_is_final_and_no_secret_shows(receiver, type, caplog):
    caplog.set_level(logging.DEBUG)
    for status in (302, 400, 401, 403, 404, 410, 429, 500, 503):
        answer = Answer(status, {"Location": "/elsewhere"}, "Cannot POST /123:hush")
        error = failure(receiver, type, answer)
        assert error.final == (status in FINAL[type])
        assert "hush" not in str(error) + caplog.text
    assert len(receiver.requests) == 9


@pytest.mark.parametrize("type", ALL)
def test_a_service_that_is_down_is_tried_again(receiver, type):
    receiver.stop()
    error = failure(receiver, type, 200)
    assert not error.final and "hush" not in str(error)


@pytest.mark.parametrize(
    ("type", "headers", "body", "wait"),
    [
        ("webhook", {"Retry-After": "30"}, "", 30),
        ("slack", {"Retry-After": "30"}, "rate_limited", 30),
        ("discord", {"Retry-After": "2"}, {"message": "Slow", "retry_after": 1.25}, 1.25),
        ("discord", {"Retry-After": "2"}, "<html>", 2),
        ("telegram", {}, {"description": "Slow", "parameters": {"retry_after": 14}}, 14),
        ("telegram", {}, ["unexpected"], None),
    ],
)
def test_the_wait_that_a_service_asks_for_is_passed_on(receiver, type, headers, body, wait):
    assert failure(receiver, type, Answer(429, headers, body)).retry_after == wait


@pytest.mark.parametrize(
    ("type", "body", "words"),
    [
        ("slack", "channel_is_archived", "channel_is_archived"),
        ("discord", {"message": "Unknown Webhook"}, "Unknown Webhook"),
        ("telegram", {"description": "chat not found"}, "chat not found"),
        ("pagerduty", {"message": "Invalid", "errors": ["no source"]}, "Invalid; no source"),
    ],
)
def test_a_refusal_keeps_the_reason(receiver, type, body, words):
    assert str(failure(receiver, type, Answer(400, {}, body))) == f"HTTP 400 Bad Request: {words}"


@pytest.mark.parametrize("type", ALL)
def test_a_hung_service_is_given_up_after_the_channels_timeout(receiver, type):
    receiver.script(Answer(hang=True))
    with pytest.raises(ChannelError, match="no answer within 1s"):
        pointed_at(receiver, type, timeout="1s").deliver([FIRING])


def test_a_receiver_that_answers_after_9_seconds_gets_one_copy(receiver):
    receiver.answer = Answer(delay=9)
    with ThreadPoolExecutor(len(ALL)) as pool:
        list(pool.map(lambda type: pointed_at(receiver, type).deliver([FIRING]), ALL))
    assert len(receiver.requests) == len(ALL)


def test_a_webhook_id_has_no_full_stop_and_is_still_signed(receiver):
    secret = b64encode(bytes(32)).decode()
    sent(receiver, "webhook", message(id="a.1"), secret=secret)
    [request] = receiver.requests
    assert "." not in request.headers["webhook-id"]
    standardwebhooks.Webhook(secret).verify(request.body, dict(request.headers))


@pytest.mark.parametrize("event", ["reminder", "escalation", "update"])
def test_a_webhook_gets_later_news_as_a_firing_that_says_which(receiver, event):
    payload = sent(receiver, "webhook", message(event=event, started_at=0.0, url="https://a.test"))
    assert (payload["type"], payload["data"]["event"]) == ("alert.firing", event)
    assert payload["data"]["started_at"] == "1970-01-01T00:00:00Z"
    assert payload["data"]["url"] == "https://a.test"


def test_a_webhook_gets_acknowledgements_only_if_it_asks(receiver):
    assert not pointed_at(receiver, "webhook").takes("acknowledged")
    channel = pointed_at(receiver, "webhook", events=["alert.acknowledged"])
    assert channel.takes("acknowledged") and channel.takes("firing")
    channel.deliver([message(event="acknowledged", by="on-call")])
    payload = receiver.requests[0].json
    assert (payload["type"], payload["data"]["by"]) == ("alert.acknowledged", "on-call")


def test_slack_makes_the_incidents_link_clickable_before_any_other(receiver):
    body = " ".join(f"https://example.com/{n}" for n in range(5))
    context = sent(receiver, "slack", message(body=body, url="https://a.test/i"))["blocks"][-1]
    assert context["elements"][1]["text"] == "<https://a.test/i>"


@pytest.mark.parametrize(("given", "used"), [("api", "api/v10"), ("api/v11", "api/v11")])
def test_discord_is_called_in_a_current_version_and_as_a_bot(receiver, given, used):
    load(type="discord", url=f"{receiver.url}/{given}/webhooks/1/a?thread_id=2").deliver([FIRING])
    [request] = receiver.requests
    assert request.path == f"/{used}/webhooks/1/a?thread_id=2&wait=true"
    assert request.headers["user-agent"].startswith("DiscordBot (")


def test_a_telegram_groups_pace_leaves_room_for_a_p0():
    def most_in_a_minute(chat):
        return 60 // load(type="telegram", token="1:a", chat_id=chat).interval + 1

    assert most_in_a_minute(-100) == most_in_a_minute("@ops") < 20
    assert most_in_a_minute(100) == 61


def test_a_telegram_group_that_has_moved_is_followed(receiver, caplog):
    moved = {"description": "upgraded", "parameters": {"migrate_to_chat_id": -1007}}
    receiver.script(Answer(400, {}, moved))
    channel = pointed_at(receiver, "telegram")
    channel.deliver([FIRING])
    channel.deliver([FIRING])
    assert [request.json["chat_id"] for request in receiver.requests] == ["-100", "-1007", "-1007"]
    assert "chat_id = -1007" in caplog.text
