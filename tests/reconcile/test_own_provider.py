"""The provider in the docs, installed through its entry point."""

import json
import re
from pathlib import Path

import pytest

from onebeat import runtime
from onebeat.errors import SettingsError
from reconcile import passes
from reconcile.errors import ProviderError
from tests.rig import Answer, Receiver

PAGE = (Path(__file__).parents[2] / "docs" / "reconcile.md").read_text()


@pytest.fixture
def install(site, monkeypatch):
    def install(target: str) -> None:
        site.write("own_machines.py", re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1])
        site.write("own-1.dist-info/METADATA", "Name: own\nVersion: 1\n")
        site.write("own-1.dist-info/entry_points.txt", f"[onebeat.providers]\nmachines = {target}")
        monkeypatch.syspath_prepend(site.folder)

    return install


def use_machines(world, url: str) -> None:
    world.configure(provider={"type": "machines", "url": url, "token": "t", "api_key": None})


def test_the_example_provider_reconciles_a_table(sqlite_world, install):
    world = sqlite_world
    one = {"id": "m1", "state": "suspended", "started": 1_700_000_000}
    pages = {"/machines": [one], "/machines/m1": one}

    def answer(request):
        found = pages.get(request.path)
        return Answer(200, body=json.dumps(found).encode()) if found else Answer(404)

    install("own_machines:Machines")
    with Receiver() as service:
        service.answer = answer
        use_machines(world, re.match(r"http://[^/]+", service.url)[0])
        world.add_rows(["m1", "m2"])
        world.settle()
    assert world.statuses() == {"m1": "paused", "m2": "stopped"}


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ({"id": 1, "state": "started", "started": 1}, "id and state must be text"),
        ({"id": "m1", "state": "started", "started": "2024-01-01"}, "started_at must be seconds"),
        ({"id": "m1", "state": "started", "started": 1.7e12}, "started_at must be seconds"),
        ({"name": "m1"}, "the provider raised KeyError: 'id'"),
    ],
)
def test_a_providers_own_mistake_fails_the_pass_by_name(sqlite_world, install, item, cause):
    install("own_machines:Machines")
    with Receiver() as service:
        service.answer = Answer(200, body=json.dumps([item]).encode())
        use_machines(sqlite_world, service.url)
        sqlite_world.add_rows(["m1"])
        for attempt in (sqlite_world.run, lambda: passes.verify(runtime.current().settings)):
            with pytest.raises(ProviderError, match=cause):
                attempt()
    assert sqlite_world.statuses() == {"m1": "running"}


@pytest.mark.parametrize(
    ("target", "cause"),
    [("own_machines:STATES", "not a subclass of Provider"), ("absent:X", "cannot be loaded")],
)
def test_a_broken_entry_point_is_named(sqlite_world, install, target, cause):
    install(target)
    use_machines(sqlite_world, sqlite_world.provider.url)
    with pytest.raises(SettingsError, match=cause):
        sqlite_world.run()
