import time

import alerts
from alerts import Alert, pipeline
from alerts.incidents import Source
from alerts.store import retention
from onebeat import runtime
from tests.rig import Answer, wait_for

DAY = 86400


def test_pruning_spares_open_windows_and_undelivered_alerts(any_site, receiver, sql, states):
    any_site.activate()
    receiver.answer = lambda request: Answer(503 if b"undelivered" in request.body else 200)
    alerts.send_many(
        [*(Alert("old", n) for n in range(5)), Alert("open", window="90d"), Alert("undelivered")]
    )
    wait_for(lambda: states().count("delivered") == 6)

    def prune(days_later):
        before = time.time() + (days_later - 30) * DAY
        return runtime.current().ledger.write(lambda db: retention.prune(db, before, limit=3))

    assert prune(days_later=29) == 0
    assert [prune(days_later=31) for _ in range(3)] == [3, 2, 0]
    assert sorted(sql("select kind from onebeat_alerts")) == [("open",), ("undelivered",)]
    assert sql("select count(*) from onebeat_windows") == [(len(states()),)] == [(2,)]


def test_pruning_spares_an_incident_that_its_source_keeps_open(any_site, states):
    any_site.activate()
    alerts.send("a", 1)
    wait_for(lambda: states() == ["delivered"])
    pipeline.outbox().observe({"1:a:1": Source("prometheus", time.time(), time.time() + 60)})
    ledger = runtime.current().ledger
    assert ledger.write(lambda db: retention.prune(db, time.time() + DAY, 10)) == 0


def test_a_beat_prunes_by_itself(site, sql, states):
    site.configure(retention="1h")
    site.activate()
    alerts.send("old", window=0.01)
    wait_for(lambda: states() == ["delivered"])
    sql("update onebeat_alerts set accepted_at = accepted_at - 4000, ends_at = ends_at - 4000")
    sql("update onebeat_windows set ends_at = ends_at - 4000")
    sql("update onebeat_deliveries set finished_at = finished_at - 4000")
    sql("update onebeat_incidents set ends_at = ends_at - 4000")
    site.beat()
    wait_for(lambda: not sql("select 1 from onebeat_alerts where kind = 'old'"))
