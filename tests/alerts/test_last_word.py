"""However late a fallback store is forwarded, each channel ends on a key's true state."""

import time

import pytest

import alerts
from alerts import claims
from alerts.alert import key_of
from alerts.delivery import mirror
from alerts.delivery.dispatcher import Dispatcher
from alerts.delivery.fallback import Fallback
from alerts.store import export, last_word
from onebeat import runtime
from tests.alerts.stories import FORWARD, is_firing, story
from tests.rig import Proxy, wait_for


class Machines:
    """Other machines, each with a fallback store of its own."""

    def __init__(self, site, links):
        self._site, self._links = site, links

    def cut_off(self, name, call):
        """The status of a call that is made while no store can be reached."""
        for link in self._links:
            link.cut()
        said = self._run(name, f"import alerts; print({call}.status)")
        for link in self._links:
            link.resume()
        wait_for(lambda: runtime.current().ledger.up and runtime.current().redis.up)
        return said.strip()

    def forward(self, name):
        self._run(name, FORWARD)

    def _run(self, name, code):
        env = {"ONEBEAT_FALLBACK_DIR": str(self._site.folder / name)}
        return self._site.python(code, env=env).stdout


@pytest.fixture
def machines(site, postgres_proxy, redis_server):
    with Proxy(redis_server.url) as redis_proxy:
        site.configure(database_url=postgres_proxy.url, redis_url=redis_proxy.url)
        site.activate()
        runtime.current().ledger.migrate()
        yield Machines(site, [postgres_proxy, redis_proxy])


RAISE, RESOLVE = 'alerts.send("down", "api")', 'alerts.resolve("down", "api")'


def settled(receiver, states):
    """The webhook's story, once nothing is left to free or to send."""
    current = runtime.current()
    claims.free(current, current.ledger)
    current.part(Dispatcher).wake()
    wait_for(lambda: "pending" not in states())
    return story(receiver)


def test_a_repeat_that_the_ledger_turned_away_outlasts_an_older_resolve(
    machines, redis_server, receiver, states
):
    alerts.send("down", "api")
    wait_for(lambda: states() == ["delivered"])
    machines.cut_off("b", RESOLVE)
    redis_server.wipe()
    assert alerts.send("down", "api").status == "duplicate"
    redis_server.wipe()

    machines.forward("b")
    assert settled(receiver, states)[-1] == "firing"
    assert is_firing("down", "api")


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_so_does_a_repeat_that_a_fallback_store_turned_away(machines, receiver, states, order):
    assert machines.cut_off("a", RAISE) != "duplicate"
    # With "ba", the ledger hears of the alert, then of the resolve, and last of the repeat.
    alerts.send("down", "api")
    wait_for(lambda: states() == ["delivered"])
    machines.cut_off("b", RESOLVE)
    assert machines.cut_off("a", RAISE) == "duplicate"

    for name in order:
        machines.forward(name)
    assert settled(receiver, states)[-1] == "firing"
    assert is_firing("down", "api")


def test_a_repeat_that_is_raised_again_does_not_outlast_a_later_resolve(machines, receiver, states):
    alerts.send("down", "api")
    wait_for(lambda: states() == ["delivered"])
    machines.cut_off("a", RESOLVE)
    assert alerts.send("down", "api").status == "duplicate"
    machines.cut_off("b", RESOLVE)

    machines.forward("a")
    assert settled(receiver, states)[-1] == "firing"
    machines.forward("b")
    assert settled(receiver, states)[-1] == "resolved"


@pytest.mark.parametrize(("resolve_ended", "sent_again"), [(9, False), (11, True)])
def test_an_alert_that_may_have_crossed_its_older_resolve_is_sent_again(
    any_site, sql, states, resolve_ended, sent_again
):
    any_site.activate()
    alerts.send("down", "api"), alerts.resolve("down", "api"), alerts.send("down", "api")
    wait_for(lambda: states() == ["delivered"] * 3)
    for id_, times in enumerate([(1, 2), (8, resolve_ended), (10, 12)], 1):
        sql(f"update onebeat_deliveries set (began_at, finished_at) = {times} where id = {id_}")

    keys = [key_of("down", "api")]
    runtime.current().ledger.write(lambda db: last_word.keep_true(db, keys, 13, "a"))
    assert len(states()) == 3 + sent_again


def test_a_resolve_that_went_from_its_machine_after_the_ledger_cancelled_it_is_undone(
    site, receiver, sql, states
):
    site.activate()
    alerts.send("down", "api"), alerts.resolve("down", "api"), alerts.send("down", "api")
    wait_for(lambda: states() == ["delivered"] * 3)
    [(resolve_id,)] = sql("select id from onebeat_alerts where is_resolve")
    current = runtime.current()
    copy = current.ledger.read(lambda db: export.of_alerts(db, [resolve_id]))
    copy.deliveries[0]["finished_at"] = time.time()
    sql("update onebeat_deliveries set state = 'cancelled' where is_resolve")

    mirror.merge(current, copy)
    assert settled(receiver, states) == ["firing", "resolved", "firing", "firing"]


@pytest.mark.parametrize("was_resolved", [False, True])
def test_with_both_down_its_sender_holds_a_repeat_until_the_ledger_can_tell(
    site, machines, postgres_proxy, redis_server, receiver, states, was_resolved
):
    alerts.send("down", "api")
    wait_for(lambda: states() == ["delivered"])
    if was_resolved:
        site.python(f"import alerts; {RESOLVE}")
    postgres_proxy.cut(), redis_server.kill()
    assert alerts.send("down", "api").status == "duplicate"

    postgres_proxy.resume(), redis_server.start()
    current = runtime.current()
    wait_for(lambda: current.redis.up and current.part(Fallback).read(export.is_empty))
    assert settled(receiver, states) == ["firing", *["resolved", "firing"] * was_resolved]


def test_with_both_down_an_alert_that_its_sender_has_resolved_goes_at_once(
    machines, postgres_proxy, redis_server, receiver, states
):
    alerts.send("down", "api"), alerts.resolve("down", "api")
    wait_for(lambda: states() == ["delivered"] * 2)
    postgres_proxy.cut(), redis_server.kill()
    alerts.send("down", "api")
    wait_for(lambda: story(receiver) == ["firing", "resolved", "firing"])


def test_every_resolve_that_waits_behind_a_later_alert_is_withdrawn(site, receiver, sql, states):
    site.activate()
    for _ in range(2):
        alerts.send("down", "api"), alerts.resolve("down", "api")
    alerts.send("down", "api")
    wait_for(lambda: states() == ["delivered"] * 5)
    waiting = "state = 'pending', finished_at = null, due_at = 1e11"
    sql(f"update onebeat_deliveries set {waiting} where is_resolve")

    keys = [key_of("down", "api")]
    runtime.current().ledger.write(lambda db: last_word.keep_true(db, keys, time.time(), "a"))
    assert states() == ["delivered", "cancelled"] * 2 + ["delivered"]


def test_what_was_resolved_in_an_outage_holds_nothing_afterwards(machines, receiver, sql, states):
    machines.cut_off("a", 'alerts.send("down", "api", severity="P1")')
    machines.cut_off("a", RESOLVE)
    machines.cut_off("a", 'alerts.send("down", "api", severity="P3")')
    machines.forward("a")

    assert sql("select level, ending from onebeat_incidents order by opened_at") == [
        (2, "resolved"),
        (0, None),
    ]
    assert alerts.send("down", "api", severity="P1").status == "accepted"


def test_a_key_that_outlasts_a_forwarded_resolve_is_still_told_of_the_next(any_site, states):
    any_site.activate()
    sent = alerts.send("down", "api")
    wait_for(lambda: states() == ["delivered"])
    current = runtime.current()
    copy = current.ledger.read(lambda db: export.of_alerts(db, [sent.id]))
    copy.alerts[0]["resolved_at"] = time.time()

    mirror.merge(current, copy)
    assert alerts.resolve("down", "api").status == "accepted"
