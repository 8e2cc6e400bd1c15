"""Admission, on real stores, against the rules written out as plainly as possible."""

import itertools

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import alerts
from alerts import Alert
from alerts.delivery.dispatcher import Dispatcher
from alerts.memory import Memory
from onebeat import runtime
from tests.rig import wait_for

WINDOW = 3600
raises = st.tuples(st.sampled_from("ab"), st.sampled_from(["P0", "P1", "P2", "P2", "P3"]))
steps = st.one_of(
    st.tuples(st.just("send"), st.lists(raises, min_size=1, max_size=1)),
    st.tuples(st.just("send"), st.lists(raises, min_size=1, max_size=5)),
    st.tuples(st.just("send_without_redis"), st.lists(raises, min_size=1, max_size=3)),
    st.tuples(st.just("resolve"), st.sampled_from("ab")),
    st.tuples(st.sampled_from(["wipe_redis", "restart", "let_windows_end"]), st.none()),
)


class Model:
    def __init__(self):
        self.open = {}  # subject: the severity of its open window. "P0" < "P1".
        self.firing = set()
        self.remembered = {}
        self.failed_open = set()  # The subjects whose open window has had its extra copy.

    def send(self, subject, severity, redis_answers):
        held = self.open.get(subject, "P9") <= severity
        known = redis_answers or self.remembered.get(subject, "P9") <= severity
        if held and (known or subject in self.failed_open) and severity != "P0":
            return "duplicate"
        if not held:
            self.failed_open.discard(subject)
        if not known and severity != "P0":
            self.failed_open.add(subject)
        self.open[subject] = min(severity, self.open.get(subject, "P9"))
        self.remembered[subject] = severity
        self.firing.add(subject)
        return "accepted"

    def resolve(self, subject):
        status = "accepted" if subject in self.firing else "duplicate"
        self.firing.discard(subject)
        self.open.pop(subject, None)
        return status


def test_admission_follows_the_model(any_site, redis_server, sql, patient, monkeypatch):
    any_site.activate()
    monkeypatch.setattr(Dispatcher, "deliver_before_exit", lambda _: None)
    process, kinds = runtime.current(), map("kind{}".format, itertools.count())

    def without_redis(send):
        redis_server.client.config_set("requirepass", "locked")
        process.redis.abandon()
        outcomes = send()
        redis_server.client.config_set("requirepass", "")
        wait_for(lambda: process.redis.up)
        return outcomes

    @settings(max_examples=60, suppress_health_check=list(HealthCheck))
    @given(st.lists(steps, min_size=4, max_size=12))
    def check(history):
        model, kind = Model(), next(kinds)
        for step, what in history:
            if step.startswith("send"):
                batch = [Alert(kind, subject, severity=s, window=WINDOW) for subject, s in what]
                up = step == "send"
                got = (
                    alerts.send_many(batch)
                    if up
                    else without_redis(lambda b=batch: alerts.send_many(b))
                )
                assert [each.status for each in got] == [model.send(*each, up) for each in what]
            elif step == "resolve":
                assert alerts.resolve(kind, what).status == model.resolve(what)
            if step in ("wipe_redis", "let_windows_end"):
                redis_server.wipe()
            if step in ("restart", "let_windows_end"):
                process.part(Memory).__init__()
                model.remembered.clear()
            if step == "let_windows_end":
                sql("update onebeat_windows set ends_at = ends_at - :window", window=WINDOW)
                model.open.clear()

    check()
