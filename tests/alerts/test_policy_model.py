"""The pure policy, against its rules written out as plainly as possible. Time moves in seconds."""

from hypothesis import given, settings
from hypothesis import strategies as st

from alerts import groups, incidents, policy
from alerts.groups import Group, Member
from alerts.message import Message
from alerts.policy import Claim, Draft, Window
from onebeat.settings.model import Route
from onebeat.severities import NAMES

WINDOW, DAY = 10, 86400
P3, P2, P1, P0 = range(4)


def message(key, level, now):
    return Message(f"{key}@{now}", key, "kind", key, NAMES[level], key, now)


class Person:
    """What someone who has read the docs expects of one key."""

    def __init__(self):
        self.held_until = self.quiet_until = self.closes_at = 0
        self.held_level = self.level = -1

    def is_firing(self, now):
        return now < self.closes_at

    def raised(self, level, now):
        if not self.is_firing(now):
            self.level, self.quiet_until = -1, 0
        is_held = now < self.held_until and level <= self.held_level
        is_taken = now < self.quiet_until and level <= self.level
        is_sent = level == P0 or not (is_held or is_taken)
        if is_sent and (level > self.level or level == P0):
            self.quiet_until = 0
        if is_sent:
            self.level = max(level, self.level)
        if not is_held:
            self.held_level = level if is_sent else self.level
            self.held_until = now + WINDOW if is_sent else min(now + WINDOW, self.quiet_until)
        if self.level >= P1:
            self.closes_at = now + WINDOW if now < self.quiet_until else float("inf")
        elif is_sent:
            self.closes_at = now + WINDOW
        return is_sent

    def acknowledged(self, now):
        self.quiet_until = now + DAY
        if self.level >= P1:
            self.closes_at = now + WINDOW


class Key:
    """The policy's functions, called as the store calls them."""

    window = incident = None

    def raised(self, level, now):
        alert = message("a", level, now)
        draft = Draft(alert, level, WINDOW, 1, [], "", Claim.UNDECIDED)
        decision = policy.decide(draft, self.window, self.incident)
        if decision.reason:
            self.incident = incidents.raised(self.incident, alert, WINDOW, 1, 0)
        else:
            self.incident = incidents.repeated(self.incident, 1, now)
        if decision.opens_window:
            level = level if decision.reason else self.incident.level
            until = (
                now + WINDOW if decision.reason else min(now + WINDOW, self.incident.acked_until)
            )
            self.window = Window("a", level, alert.id, until, now, True, None, None)
        return decision.reason is not None


moves = st.sampled_from([P3, P2, P2, P1, P1, P0, "ack", "ack", "resolve"])


@settings(max_examples=400)
@given(st.lists(st.tuples(st.sampled_from([1, 1, 4, 9, 11, DAY]), moves), max_size=15))
def test_what_is_sent_and_what_is_firing_follow_the_model(history):
    person, key, now = Person(), Key(), 1000
    for wait, move in history:
        now += wait
        assert bool(key.incident and key.incident.is_open(now)) == person.is_firing(now)
        if move == "resolve" and key.incident:
            person, key.window = Person(), key.window._replace(firing=False)
            key.incident = incidents.closed(key.incident, "resolved", now)
        elif move == "ack" and person.is_firing(now) and now >= person.quiet_until:
            person.acknowledged(now)
            key.incident = incidents.acknowledged(key.incident, "someone", now)
        elif isinstance(move, int):
            assert key.raised(move, now) == person.raised(move, now)


WAIT, INTERVAL, REMIND, ESCALATE = 3, 10, 7, 12
ROUTE = Route(
    channels=["chat"],
    group_by=["kind"],
    group_wait=WAIT,
    group_interval=INTERVAL,
    remind=REMIND,
    escalate=[{"after": ESCALATE, "channels": ["pager"]}],
)
lives = st.tuples(st.integers(1, 30), st.integers(1, 40))


@settings(max_examples=300)
@given(
    st.lists(lives, min_size=1, max_size=4),
    st.integers(1, 90),
    st.tuples(*[st.integers(1, 60)] * 2),
)
def test_a_group_names_every_member_and_keeps_its_times(members_lives, acked_at, muted_span):
    """Steps are taken only when the group says that one is due, or the store would wake it."""
    group, members, log = None, [], []
    is_muted = range(*muted_span).__contains__
    for now in range(1, 120):
        for n, (start, length) in enumerate(members_lives):
            if now == start:
                alert = message(str(n), P1, now)
                members.append(
                    Member(incidents.raised(None, alert, WINDOW, 1, 0), alert, now, False)
                )
                group = (group or Group("g", ROUTE, {}, P1, None, None))._replace(due_at=now)
            elif now == start + length:
                members = [
                    m._replace(incident=incidents.closed(m.incident, "resolved", now))
                    if m.message.key == str(n) else m
                    for m in members
                ]  # fmt: skip
                group = group._replace(due_at=now)
        if now == acked_at and group:
            group = group._replace(acked_until=now + DAY, acked_by="on-call", due_at=now)
            log.append((now, "ack", set()))
        if group and group.due_at <= now:
            muted = {m.incident.id for m in members if is_muted(now)}
            step = groups.step(group, members, muted, now)
            log += [(now, s.event, {m.message.key for m in s.members}) for s in step.sends]
            log += [(now, "end", set())] * step.resolves
            group, members = step.group, list(step.members)

    assert group is None and log[-1][1] == "end"
    for n, (start, length) in enumerate(members_lives):
        named = [at for at, event, who in log if event in ("firing", "update") and str(n) in who]
        if not any(map(is_muted, range(start, start + INTERVAL + 1))):
            assert start <= named[0] <= start + INTERVAL
        if all(map(is_muted, range(start, start + length + 1))):
            assert not named
    life = []
    for at, event, _ in log:
        sent = [then for then, its in life if its in ("firing", "update")]
        heard = [then for then, its in life if its != "escalation"]
        events = [its for _, its in life]
        assert (event == "firing") == (not sent) or event in ("ack", "end")
        if event == "update":
            assert at - sent[-1] >= INTERVAL
        if event in ("reminder", "escalation"):
            assert "ack" not in events and not is_muted(at)
        if event == "reminder":
            assert at - heard[-1] >= REMIND
        if event == "escalation":
            assert "escalation" not in events and at - sent[0] >= ESCALATE
        if event == "end" and sent and "ack" not in events and not range(*muted_span):
            last_open = max(s + n for s, n in members_lives if s + n <= at)
            if last_open > sent[0] + ESCALATE and len(members_lives) == 1:
                assert "escalation" in events and "reminder" in events
        life = [] if event == "end" else [*life, (at, event)]
