"""Where each run of a job is drawn."""

from onebeat.jobs.report import RunStatus
from onebeat_ops.web.console.lanes import lay_out


def _run(window, replica):
    return RunStatus("job", window, window - 60, replica, window, 1, "succeeded", None, {})


def test_each_window_is_drawn_in_its_replicas_lane_and_a_missed_one_is_a_gap():
    runs = [_run(6000, "b"), _run(5940, "a"), _run(5820, "a"), _run(60, "a")]
    marks = lay_out(runs, 6060, 6030).marks
    assert {name: [mark.left for mark in lane] for name, lane in marks.items()} == {
        "a": [90, 95],
        "b": [97.5],
    }
    [[last]] = lay_out(runs[:2], None, 90_000).marks.values()
    assert last.left == 0
    deploys = [_run(6000 - 60 * n, f"pod-{n}") for n in range(9)]
    assert list(lay_out(deploys, 6060, 6030).marks) == ["pod-0", "pod-1", "pod-2", "others"]
