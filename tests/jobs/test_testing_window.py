"""`onebeat.testing.window`, as an app's own unit tests use it."""

from datetime import UTC, datetime

import pytest

import onebeat.testing


def test_a_task_runs_in_the_given_window_with_no_server_and_no_settings(site):
    site.config.unlink()
    del site.env["ONEBEAT_CONFIG"]
    done = site.python("""
        from datetime import UTC, datetime
        from celery import Celery
        import onebeat.testing

        app = Celery("shop")

        @app.task(base=onebeat.WindowTask, safe_to_repeat=False)
        def meter(rate):
            window = onebeat.current_window()
            return (window.end - window.start).seconds * rate

        hours = [datetime(2026, 1, 1, hour, tzinfo=UTC) for hour in (9, 10)]
        with onebeat.testing.window(*hours):
            print(meter.apply([2]).get()["result"], meter(3)["result"])
        print(type(meter.apply([2]).result).__name__)  # Outside it, nothing passes for a run.
    """)
    assert done.stdout == "7200 10800\nSettingsError\n"


@pytest.mark.parametrize(
    ("start", "cause"),
    [(datetime(2026, 1, 1), "time zone"), (datetime(2027, 1, 1, tzinfo=UTC), "after its end")],
)
def test_a_window_that_makes_no_sense_is_refused(start, cause):
    end = datetime(2026, 6, 1, tzinfo=UTC)
    with pytest.raises(ValueError, match=cause), onebeat.testing.window(start, end):
        pass
