"""The demo's story is true, and is told on nothing of the user's."""

import re
import signal

import psutil

from tests.rig import still_running, wait_for


def test_the_demo_tells_the_story_and_ctrl_c_leaves_nothing(site, redis_server, receiver):
    theirs = {f"ONEBEAT_{key.upper()}": value for key, value in site.settings.items()}
    theirs |= {"http_proxy": receiver.url, "no_proxy": ""}
    demo = site.spawn("onebeat", "up", "--demo", env=theirs)
    wait_for(lambda: "That is the story" in demo.output() or not demo.alive, 240, "the story")
    story = demo.output()

    windows, listings = re.search(r"Windows: (\d+)\. Listings .*: (\d+)\. Rows", story).groups()
    assert windows == listings
    assert "Rows still wrong: 0." in story
    assert re.search(r"Checks since: \d+, on replica-[34].*New alerts: 0\.", story)
    before, outage = story.split("4. Redis")
    assert len(re.findall("ALERT .*builder7@", story)) == before.count("ALERT") == 1
    assert re.search("ALERT .*builder23@", outage.partition("Redis is now back")[0])

    assert "is failing: ConnectionRefusedError: the mail server does not answer" in story
    assert "Taken by: on-call. Actions recorded: 1." in story

    why = site.onebeat(
        "why", "low_credits", "--subject", "7",
        env={"ONEBEAT_CONFIG": str(site.folder / ".onebeat/demo/onebeat.toml")},
    )  # fmt: skip
    assert "builder7@example.com" in why.stdout
    assert redis_server.client.dbsize() == 0
    assert receiver.requests == []

    processes = psutil.Process(demo.pid).children(recursive=True)
    demo.signal(signal.SIGINT)
    assert demo.wait(60) == 0
    assert still_running(processes) == []
