"""The rules for resolves, silences and escalation, on made-up histories, good and bad."""

import pytest

from tests.faults import ending_checker
from tests.faults.history import ACK, RESOLVE, Copy, Fault, FaultLog, Raise, Silence

LEDGER_OUT = FaultLog([Fault("ledger", "hung", 0, 999), Fault("caller-0", "killed", 103, 105)])


def fire(at, status="accepted", subject="api", lasts=0.01):
    return Raise(f"caller-0/{at}", subject, "P2", at, at + lasts, status)


def resolve(at, status="accepted"):
    return fire(at, status)._replace(severity=RESOLVE)


def fired(raised_at, at=None):
    return Copy(f"caller-0/{raised_at}", "worker-0", at or raised_at, at or raised_at, "api")


def resolved(at):
    return Copy("", "worker-0", at, at, "api", resolved=True)


@pytest.mark.parametrize(
    ("calls", "copies", "broken"),
    [
        ([fire(100), resolve(101)], [fired(100), resolved(101)], []),
        ([fire(100), resolve(101)], [fired(100)], ["untrue"]),
        ([fire(100), resolve(101)], [fired(100, 102), resolved(101)], ["untrue"]),
        ([fire(100), resolve(101)], [], ["lost"]),
        ([fire(100)], [fired(100), resolved(101)], ["untrue"]),
        ([fire(100), resolve(101, "duplicate")], [fired(100)], ["untrue"]),
        ([fire(100, "failed"), resolve(101, "duplicate")], [fired(100, 102)], ["untrue"]),
        ([fire(100), resolve(101, "failed")], [fired(100)], []),
        ([fire(100), resolve(101, "failed")], [fired(100), resolved(109)], []),
        ([fire(100), resolve(101), fire(102)], [fired(100), resolved(101), fired(102)], []),
        ([fire(100), resolve(101), fire(102)], [fired(100), fired(102), resolved(103)], ["untrue"]),
        (
            [fire(100), resolve(101), fire(102, "duplicate")],
            [fired(100), resolved(101)],
            ["untrue"],
        ),
        ([fire(100, lasts=2), resolve(101, "duplicate")], [fired(100)], []),
        ([fire(100, "unknown"), resolve(101, "duplicate")], [fired(100, 102)], []),
        ([fire(100, "unknown"), resolve(104, "duplicate")], [fired(100, 102)], ["untrue"]),
    ],
)
def test_no_fault_excuses_an_untrue_last_word(calls, copies, broken):
    assert list(ending_checker.check_resolves(calls, copies, LEDGER_OUT).violations) == broken


@pytest.mark.parametrize(
    ("calls", "copies", "duplicates"),
    [
        ([resolve(101), fire(101.005, "duplicate")], [resolved(102), fired(100, 103)], 0),
        ([resolve(101), fire(101.005, "duplicate")], [fired(100, 103)], 1),
        ([resolve(101)], [resolved(102), fired(100, 103), resolved(104)], 1),
    ],
)
def test_an_alert_may_come_again_only_to_undo_a_resolve(calls, copies, duplicates):
    verdict = ending_checker.check_resolves(
        [fire(100), *calls], [fired(100), *copies], FaultLog([])
    )
    assert len(verdict.unexcused) == duplicates


def test_a_resolve_may_fail_only_while_the_ledger_is_out():
    assert ending_checker.check_resolves([resolve(100, "failed")], [], FaultLog([])).refused


@pytest.mark.parametrize(
    ("at", "status", "group", "sent", "broken"),
    [
        (103, "silenced", "0", False, []),
        (103, "silenced", "0", True, ["uncalled_for"]),
        (103, "silenced", "1", False, ["lost"]),
        (99, "silenced", "0", False, ["lost"]),
        (107, "silenced", "0", False, ["lost"]),
        (103, "accepted", "0", True, ["unsilenced"]),
        (100.5, "accepted", "0", True, []),
        (99, "accepted", "0", False, []),
        (99, "accepted", "1", False, ["lost"]),
        (107, "accepted", "0", False, ["lost"]),
    ],
)
def test_a_silence_holds_its_own_alerts_while_it_stands(at, status, group, sent, broken):
    raises, silence = [fire(at, status, f"{group}/a")], Silence("0", 100, 101, 105)
    verdict = ending_checker.check_silences(raises, [fired(at)] * sent, [silence], FaultLog([]))
    assert list(verdict.violations) == broken


def test_a_silence_need_not_hold_if_it_is_in_doubt_or_the_ledger_is_out():
    for is_sure, log in [(False, FaultLog([])), (True, LEDGER_OUT)]:
        history = [fire(103, subject="0/a")], [fired(103)], [Silence("0", 100, 101, 105, is_sure)]
        assert not ending_checker.check_silences(*history, log).violations


@pytest.mark.parametrize(
    ("ack", "step_at", "broken"),
    [
        (None, 102, []),
        (None, None, ["lost"]),
        (None, 101, ["uncalled_for"]),
        ((101, "duplicate"), None, ["lost"]),
        ((101, "accepted"), None, []),
        ((101, "accepted"), 102, ["uncalled_for"]),
        ((101.9, "accepted"), 102, []),
        ((101, "failed"), 102, []),
    ],
)
def test_a_step_goes_when_it_is_due_unless_it_was_acknowledged(ack, step_at, broken):
    calls = [fire(100), *([fire(*ack)._replace(severity=ACK)] if ack else [])]
    steps = [fired(100, step_at)] if step_at else []
    assert list(ending_checker.check_escalations(calls, steps, LEDGER_OUT, 2).violations) == broken
