"""Onebeat says when it is blind: once for all replicas, and once for one cause."""

import alerts
from alerts.outages import SOURCE_SILENT, STORE_DOWN
from tests.rig import holds_for, wait_for

IMPATIENT = "from alerts import outages; outages.DOWN_AFTER = 3; from tasks import app"
CHECKS = "".join(
    f'[checks.c{n}]\nevery = "1s"\nquery = "select 1 as subject where false"\n' for n in range(3)
)


def told(receiver):
    return [(each.json["type"], each.json["data"]["kind"]) for each in receiver.accepted]


def test_redis_then_the_database_with_the_ledger_are_one_page_each(
    site, redis_server, postgres_proxy, receiver, tmp_path
):
    site.configure(CHECKS, database_url=postgres_proxy.url, app_database_url=postgres_proxy.url)
    site.write("impatient.py", IMPATIENT)
    site.worker(app="impatient", wait=False)
    for name in "ab":
        site.beat(app="impatient", env={"ONEBEAT_FALLBACK_DIR": str(tmp_path / name)}, wait=False)
    redis_server.wait_for_dispatchers(3)
    outages = [(redis_server.kill, redis_server.start), (postgres_proxy.cut, postgres_proxy.resume)]
    for count, (fail, mend) in enumerate(outages, 1):
        fail()
        receiver.wait_for_alerts(count, STORE_DOWN)
        holds_for(lambda count=count: len(receiver.alerts(STORE_DOWN)) == count, 3, "one page")
        mend()
        receiver.wait_for_alerts(count, STORE_DOWN, "alert.resolved")

    assert told(receiver) == [("alert.firing", STORE_DOWN), ("alert.resolved", STORE_DOWN)] * 2
    redis, database = receiver.alerts(STORE_DOWN)
    assert (redis["severity"], redis["title"]) == ("P1", "Redis is down")
    assert "app's database" in database["title"] and "c0, c1, c2" in database["body"]


def test_a_heartbeat_that_stops_is_reported_until_it_returns_or_is_retired(site, receiver):
    site.configure('[kinds.Watchdog]\nwindow = "2s"')
    site.replicas(1)
    site.activate()
    alerts.send("Watchdog", "eu")
    [silent] = receiver.wait_for_alerts(1, SOURCE_SILENT)
    assert (silent["subject"], silent["severity"]) == ("Watchdog eu", "P1")
    wait_for(
        lambda: alerts.send("Watchdog", "eu") and receiver.alerts(SOURCE_SILENT, "alert.resolved")
    )

    receiver.wait_for_alerts(2, SOURCE_SILENT)
    assert alerts.resolve("Watchdog", "eu").status == "accepted"
    receiver.wait_for_alerts(2, SOURCE_SILENT, "alert.resolved")
    assert not receiver.alerts()
