"""Alerts across an upgrade from the released version, seen only as users see them."""

import contextlib
import json
import time
from collections import Counter

from onebeat_ops.servers import stop_all
from tests.rig import Answer, wait_for, wait_until_ready
from tests.rig.release import released

CHECK = """
    [checks.api]
    url = "{url}/probe"
    every = "2s"
"""
BEFORE = """
    import alerts

    assert "releases" in alerts.__file__
    for subject in ("open", "ended"):
        assert alerts.send("disk", subject, f"{subject}, old", window="1h").status == "accepted"
    assert alerts.send("disk", "open").status == "duplicate"
    assert alerts.resolve("disk", "ended").status == "accepted"
    assert alerts.send("disk", "refused", "refused, old").status == "accepted"
    assert alerts.send("noisy", "a").status == "silenced"
"""
BACKLOG = """
    import alerts

    assert alerts.send("disk", "waiting", "waiting, old").status == "accepted"
    assert alerts.send("disk", "urgent", "urgent, old", severity="P0").status == "accepted"
    assert alerts.send("disk", "brief", "brief, old").status == "accepted"
    assert alerts.resolve("disk", "brief").status == "accepted"
    print("raised.")
"""
AFTER = """
    import alerts

    assert "releases" not in alerts.__file__
    # Only an open incident can be acknowledged.
    assert alerts.ack("disk", "urgent").status == "accepted"
    assert alerts.ack("disk", "ended").status == "duplicate"
    for kind, subject in ("disk", "open"), ("disk", "waiting"), ("disk", "ended"), ("noisy", "b"):
        print(alerts.send(kind, subject, f"{subject}, new").status)
    print(alerts.resolve("disk", "open").status)
"""


def heard(receiver, kind):
    """For each subject, the titles of its alerts and "resolved" for its resolves, in order."""
    words = {}
    for request in receiver.accepted:
        if request.body and (data := request.json["data"])["kind"] == kind:
            word = "resolved" if request.json["type"] == "alert.resolved" else data["title"]
            words.setdefault(data["subject"], []).append(word)
    return words


def shaped_like(old, new):
    """`new`, without the fields that `old` lacks: a later version may show more of a record."""
    if isinstance(old, dict):
        return {name: shaped_like(value, new[name]) for name, value in old.items()}
    if isinstance(old, list):
        return [shaped_like(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_a_ledger_that_the_release_wrote_opens_whole(any_site, receiver, redis_server):
    site, old = any_site, released()
    site.configure(CHECK.format(url=receiver.url))
    site.onebeat("silence", "add", "noisy", "--for", "1h", "--reason", "a move", env=old)
    site.onebeat("run", "checks.api", env=old)
    site.onebeat("pause", "checks.api", env=old)
    receiver.answer = lambda request: Answer(410 if b"refused, old" in request.body else 200)
    site.python(BEFORE, env=old)
    receiver.answer = Answer(503)
    with site.spawn_python(BACKLOG, env=old) as caller:
        caller.wait_for_text("raised.")
        caller.wait(60)

    def shown(*command, env=None):
        return json.loads(site.onebeat(*command, "--json", env=env).stdout)

    redis_server.wipe()  # So that only the ledger can know.
    history, silences = shown("history", env=old), shown("silence", "list", env=old)
    receiver.answer = Answer()

    assert len(history["alerts"]) >= 8 and history["silenced"] and silences
    assert shaped_like(history, shown("history")) == history
    assert shaped_like(silences, shown("silence", "list")) == silences
    assert "paused" in shown("run", "checks.api")["reason"]
    assert sum(request.path == "/probe" for request in receiver.requests) == 1

    site.worker()
    statuses = site.python(AFTER).stdout.split()
    assert statuses == ["duplicate", "duplicate", "accepted", "silenced", "accepted"]
    site.onebeat("retry")
    expected = {
        "open": ["open, old", "resolved"],
        "ended": ["ended, old", "resolved", "ended, new"],
        "refused": ["refused, old"],
        "waiting": ["waiting, old"],
        "urgent": ["urgent, old"],
        "brief": ["brief, old", "resolved"],
    }
    wait_for(lambda: sum(map(len, heard(receiver, "disk").values())) >= 10, 60, "ten messages")
    assert heard(receiver, "disk") == expected
    assert not heard(receiver, "noisy")


# All callers raise the same subject at each tick. One in four subjects is resolved 10 s later,
# by all callers again, and every tenth tick each caller raises a P0 of its own.
CALLER = """
    import sys, time
    from pathlib import Path
    import alerts

    name, start = sys.argv[1], int(sys.argv[2])
    assert ("releases" in alerts.__file__) == name.startswith("old")
    alerts.send("warm_up", name)
    print("caller ready.")
    while not Path(f"{name}.stop").exists():
        time.sleep(0.05 - time.time() % 0.05)
        tick = int(time.time() * 20) - start
        print("@ fire", tick, alerts.send("stream", tick, "firing", window="1h").status)
        if tick % 4 == 0:
            print("@ resolve", tick - 200, alerts.resolve("stream", tick - 200).status)
        if tick % 10 == 0:
            subject = f"{name}-{tick}"
            print("@ fire", subject, alerts.send("stream", subject, "firing", severity="P0").status)
"""


def test_a_rolling_deploy_from_the_release_loses_and_repeats_nothing(any_site, receiver):
    site, old, start = any_site, released(), int(time.time() * 20)
    callers = {}

    def start_replica(name, env):
        pair = site.worker(env=env, wait=False), site.beat(env=env, wait=False)
        callers[name] = site.spawn_python(CALLER, name, start, name=name, env=env)
        callers[name].wait_for_text("caller ready.")
        return [wait_until_ready(process) for process in pair]

    def stop_caller(name):
        site.write(f"{name}.stop", "")
        assert callers[name].wait(60) == 0, callers[name].output()

    def let_it_run():
        count = len(receiver.accepted)
        wait_for(lambda: len(receiver.accepted) > count + 40, 60, "more alerts")

    replicas = [start_replica(f"old-{n}", old) for n in range(2)]
    for n, processes in enumerate(replicas):
        let_it_run()
        start_replica(f"new-{n}", None)
        let_it_run()
        stop_caller(f"old-{n}")
        stop_all(processes, 60)
    let_it_run()
    receiver.wait_for_alerts(10, "stream", "alert.resolved", timeout=60)
    for n in range(2):
        stop_caller(f"new-{n}")

    lines = [line.split() for each in callers.values() for line in each.output().splitlines()]
    calls = [tuple(line[1:]) for line in lines if line[:1] == ["@"]]
    assert {status for *_, status in calls} == {"accepted", "duplicate"}
    accepted = Counter((what, subject) for what, subject, status in calls if status == "accepted")
    assert [call for call, times in accepted.items() if times > 1] == []
    resolved = {subject for what, subject, _ in calls if what == "resolve"}
    expected = {
        subject: ["firing", "resolved"] if subject in resolved else ["firing"]
        for what, subject, _ in calls
        if what == "fire"
    }

    def is_complete():
        words = heard(receiver, "stream")
        return all(len(words.get(subject, ())) >= len(each) for subject, each in expected.items())

    with contextlib.suppress(AssertionError):  # The comparison below names what is missing.
        wait_for(is_complete, 45)
    time.sleep(2)  # For a second copy to show.
    assert heard(receiver, "stream") == expected
