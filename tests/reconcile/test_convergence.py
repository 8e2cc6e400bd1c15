"""Sandboxes and users do as they please, in the middle of passes too."""

import threading
from collections import deque
from contextlib import suppress

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from onebeat import runtime
from onebeat_ops.up.demo.simulator import Reply
from reconcile import listing, records
from reconcile.errors import PassFailed
from reconcile.user_table import UserTable
from tests.reconcile.world import PERIOD

PROJECTS = 7
EVENTS = st.tuples(
    st.sampled_from(
        [
            *("pause", "resume", "kill", "snapshot", "flicker", "bad page", "nothing"),
            *("user resumes", "user pauses", "user replaces", "user archives"),
        ]
    ),
    st.integers(1, PROJECTS),
)
PASSES = st.lists(
    st.tuples(st.sampled_from([1, PERIOD, PERIOD, 3 * PERIOD]), st.lists(EVENTS, max_size=12)),
    min_size=2,
    max_size=4,
)


class Story:
    """Lets one event happen before each request to the provider, and each write to the table."""

    def __init__(self, world) -> None:
        self.world, self.provider = world, world.provider
        for sandbox in self.provider.states():
            self.provider.kill(sandbox)
        world.sql("delete from projects")
        self.sandboxes = {}
        for row in range(1, PROJECTS + 1):
            state = ("running", "paused")[row % 2]
            self.sandboxes[row] = sandbox = self.provider.start(state=state, age=row)
            insert = "insert into projects (id, sandbox_id, status) values (:row, :sandbox, :state)"
            world.sql(insert, row=row, sandbox=sandbox, state=state)
        self.events = deque()
        self.dead, self.flickered, self.hidden = set(), set(), set()
        self.written_by_user = {}
        self.lock = threading.Lock()

    def before(self, route, target):
        event = self.step()
        if event == "bad page" and route == "list":
            return Reply(200, b"{}")
        if route == "get" and target.rpartition("/")[2] in self.hidden:
            return Reply(404, b'{"code": 404}')
        return None

    def step(self):
        with self.lock:
            if not self.events:
                return None
            event, row = self.events.popleft()
            self.happen(event, row, self.sandboxes[row])
            return event

    def happen(self, event, row, sandbox) -> None:
        if event == "user replaces":
            self.sandboxes[row] = self.provider.start()
            self.user_writes(row, "running")
        elif event == "user archives":
            self.user_writes(row, "archived")
        elif sandbox in self.dead:
            return
        elif event == "kill":
            self.dead.add(sandbox)
            self.provider.kill(sandbox)
        elif event == "snapshot":
            self.provider.change(sandbox, listed=False)
        elif event == "flicker" and sandbox not in self.flickered:  # Alive, but a 404 for a pass.
            self.flickered.add(sandbox)
            self.hidden.add(sandbox)
            self.provider.change(sandbox, listed=False)
        elif "pause" in event or "resume" in event:
            (self.provider.pause if "pause" in event else self.provider.resume)(sandbox)
            if event.startswith("user"):
                self.user_writes(row, self.provider.states()[sandbox])

    def user_writes(self, row, status) -> None:
        update = (
            "update projects set sandbox_id = :sandbox, status = :status, version = version + 1"
        )
        self.world.sql(
            f"{update} where id = :row", sandbox=self.sandboxes[row], status=status, row=row
        )
        self.written_by_user[row] = status

    def rows(self) -> dict[int, str]:
        return dict(self.world.sql("select id, status from projects"))

    def one_pass(self, after, events) -> None:
        self.written_by_user.clear()
        self.events.extend(events)
        with suppress(PassFailed):
            self.world.run(after)
        with self.lock:  # A failed pass may leave a request on its way.
            rest, self.events = self.events, deque()
        rows = self.rows()
        assert {self.sandboxes[row] for row in rows if rows[row] == "stopped"} <= self.dead
        assert self.written_by_user.items() <= rows.items()

        for event, row in rest:
            self.happen(event, row, self.sandboxes[row])
        self.hidden.clear()
        for sandbox in self.provider.states():
            self.provider.change(sandbox, listed=True)


def test_no_live_sandbox_is_marked_gone_and_the_table_converges(world, monkeypatch):
    world.use_version(orphan_after="365d")
    world.provider.page_size = 2
    monkeypatch.setattr(listing, "SHORTEST_RANGE", 2)
    write, stories = UserTable.write, []

    def late_write(table, wanted):
        stories[-1].step()
        return write(table, wanted)

    monkeypatch.setattr(UserTable, "write", late_write)

    @settings(max_examples=40, suppress_health_check=list(HealthCheck))
    @given(PASSES)
    def check(passes):
        stories.append(story := Story(world))
        world.provider.before = story.before
        for after, events in passes:
            story.one_pass(after, events)

        archived = {row for row, status in story.rows().items() if status == "archived"}
        story.one_pass(1, [])
        if records.approve(runtime.current().ledger):
            story.one_pass(1, [])
        story.one_pass(PERIOD, [])
        truth = world.provider.states()
        assert story.rows() == {
            row: "archived" if row in archived else truth.get(sandbox, "stopped")
            for row, sandbox in story.sandboxes.items()
        }

    check()
