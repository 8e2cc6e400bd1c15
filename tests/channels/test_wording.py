"""Text is shortened without being broken, and a digest accounts for every message."""

import html
import re

from hypothesis import given
from hypothesis import strategies as st

from alerts.channels import wording
from tests.channels.samples import message, storm

texts = st.text("a&<🙂\n", max_size=300)


@given(texts, st.integers(1, 400))
def test_a_shortened_text_is_the_start_of_the_original(text, limit):
    fitted = wording.fit(text, limit, html.escape)
    assert wording.length(fitted) <= limit
    assert text.startswith(html.unescape(fitted.removesuffix("…")))
    assert fitted.endswith("…") == (wording.length(html.escape(text)) > limit)


@given(texts, texts, texts, st.integers(20, 600))
def test_the_parts_together_keep_to_the_limit(headline, body, facts, limit):
    text = wording.Text(headline, body, facts).fitted(limit, html.escape)
    assert wording.length(text.join()) <= limit


def test_a_digest_leads_with_the_most_severe():
    urgent = message(kind="service_down", subject="api", severity="P1", title="api is down")
    assert wording.digest([*storm(3, 1), urgent], shown=6).join().splitlines() == [
        "[P1] Alert digest: 4 firing, 1 resolved",
        "[P1] service_down: 1",
        "  • api: api is down",
        "[P2] low_credits: 3",
        "  • f0: Builder f0 is low",
        "  • f1: Builder f1 is low",
        "  … and 1 more",
        "[RESOLVED] low_credits: 1",
        "  • r0: Builder 42 has 3 credits left",
        "`onebeat history` lists them all.",
    ]


def test_a_digest_of_many_long_kinds_counts_them_all_within_the_smallest_limit():
    messages = [message(kind=f"{n % 50}" + "k" * 200, title="t" * 900) for n in range(5000)]
    text = wording.digest(messages)
    assert text.fitted(1990) == text
    assert len(re.findall(r": 100$", text.body, re.M)) == 10
    assert text.body.endswith("and 4,000 of other kinds")


def test_an_alert_without_a_title_is_named_by_its_kind_and_subject():
    assert wording.single(message(title="")).headline == "[P2] low_credits 42"


def test_a_resolve_says_how_long_it_lasted_and_does_not_repeat_the_error():
    began = {"started_at": 0.0, "accepted_at": 7500.0, "url": "https://a.test/i", "repeats": 0}
    assert wording.single(message(resolved=True, note="dropped", **began)).join().splitlines() == [
        "[RESOLVED] Builder 42 has 3 credits left",
        "link: https://a.test/i",
        "note: dropped",
        "kind: low_credits",
        "subject: 42",
        "started: 1970-01-01 00:00:00 UTC",
        "lasted: 2h5m",
        "plan: pro",
    ]


def test_each_event_says_what_it_is():
    def text(**changes):
        return wording.single(message(title="Down", **changes))

    assert text(event="reminder").headline == "[P2] Reminder: Down"
    assert text(event="escalation").headline == "[P2] Escalated: Down"
    assert text(event="update").headline == "[P2] Update: Down"
    assert text(severity="P0", count=2000).headline == "[P0] 2,000 times: Down"
    acknowledged = text(event="acknowledged", by="on-call")
    assert acknowledged.join().startswith("[ACKNOWLEDGED] Down\nacknowledged by: on-call\n")


def test_a_digest_does_not_count_an_acknowledgement_as_firing():
    text = wording.digest([message(event="acknowledged"), *storm(2, 1)])
    assert text.headline == "[P2] Alert digest: 2 firing, 1 acknowledged, 1 resolved"
