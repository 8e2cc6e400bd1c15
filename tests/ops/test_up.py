"""`onebeat up` runs the whole system, and leaves nothing behind."""

import contextlib
import json
import re
import signal

import psutil
import pytest
import urllib3

from tests.rig import Site, still_running, wait_for

UP = "Onebeat is up"


@pytest.fixture
def bare(tmp_path):
    """A folder with no settings at all."""
    with Site(tmp_path / "bare") as site:
        site.config.unlink()
        del site.env["ONEBEAT_CONFIG"]
        yield site


def start(site, *options):
    return site.spawn("onebeat", "up", *options).wait_for_text(UP)


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def status(url, headers=None):
    return urllib3.request("GET", url, headers=headers, redirect=False, timeout=30).status


def test_with_no_settings_it_supplies_stores_a_channel_and_guarded_pages(bare):
    for module in ("tasks.py", "celeryconfig.py"):
        bare.write(module, "raise SystemExit('the project has a module of this name')")
    up = start(bare)

    send = ["send", "disk_full", "--title", "Disk is full", "--json"]
    statuses = [json.loads(bare.onebeat(*send).stdout)["outcome"] for _ in range(2)]
    assert statuses == ["accepted", "duplicate"]
    wait_for(lambda: "Disk is full" in up.output(), 30, "the alert on the console")

    page, flower = re.findall(r"http://127\.0\.0\.1:\d+", up.output())
    password = (bare.folder / ".onebeat/password").read_text().strip()
    assert status(f"{page}/metrics") == status(f"{flower}/api/workers") == 401
    assert status(f"{page}/metrics", {"Authorization": f"Bearer {password}"}) == 200
    login = urllib3.make_headers(basic_auth=f"onebeat:{password}")
    assert status(f"{flower}/api/workers", login) == 200

    processes = family(up)
    for name in ("password", "redis-password"):
        path = bare.folder / ".onebeat" / name
        assert path.stat().st_mode & 0o077 == 0
        assert path.read_text().strip() not in up.output()
    listening = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}

    second = bare.onebeat("up", check=False)
    assert second.returncode == 1
    assert "already running" in second.stderr

    up.signal(signal.SIGINT)
    assert up.wait(60) == 0
    assert still_running(processes) == []
    assert not (bare.folder / ".onebeat/up.toml").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_a_signal_during_the_start_leaves_nothing_running(bare, number):
    up = bare.spawn("onebeat", "up", "--replicas", "1")
    up.wait_until(lambda: len(family(up)) >= 10)
    processes = family(up)
    up.signal(number)
    up.wait(60)
    wait_for(lambda: not still_running(processes), 20, "every process to end")
    assert "Traceback" not in up.output()


def test_it_uses_the_stores_it_is_given_and_restarts_a_process_that_dies(site, receiver):
    up = start(site, "--replicas", "1")
    assert not [each for each in family(up) if "redis" in each.name()]

    def beats():
        found = []
        for each in family(up):
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [each] * (each.cmdline()[-1:] == ["beat"])
        return found

    [beat] = beats()
    beat.kill()
    wait_for(lambda: beats() not in ([], [beat]), 30, "a new beat")
    assert "replica-1.beat" in up.output()
    site.onebeat("send", "disk_full")
    receiver.wait_for_alerts(1, "disk_full")


def test_it_stops_by_itself_after_the_duration(bare):
    assert UP in bare.onebeat("up", "--replicas", "1", "--for", "1s").stdout


@pytest.mark.parametrize(
    ("tables", "options", "cause"),
    [
        ("[checks.low]\nevery = 'often'\nquery = 'select 1'", [], "checks.low.every"),
        ("[channels.chat]\ntype = 'slak'", [], "did you mean slack"),
        ("", ["--for", "soon"], "is not a duration"),
        ("", ["--replicas", "0"], "--replicas"),
    ],
)
def test_a_mistake_is_one_message_before_anything_starts(bare, tables, options, cause):
    bare.configure(tables)
    done = bare.onebeat("up", *options, check=False)
    assert done.returncode == 2
    assert done.stderr.count(cause) == 1
    assert "Traceback" not in done.stderr
    assert not list(bare.folder.glob(".onebeat/**/*.log"))
