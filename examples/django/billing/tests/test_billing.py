"""The tasks and the view, in pytest's style. `sent_alerts` comes with Onebeat."""

from datetime import UTC, datetime, timedelta

import pytest

import onebeat.testing
from billing.models import Customer, Machine, Report
from billing.tasks import meter_usage, write_report

NOON = datetime(2027, 1, 4, 12, tzinfo=UTC)
MINUTE = timedelta(minutes=1)


@pytest.fixture
def customer(db):
    return Customer.objects.create(username="acme", credits=1000)


def test_the_meter_charges_for_the_part_of_the_window_that_a_machine_ran(customer):
    Machine.objects.create(customer=customer, started_at=NOON - MINUTE)
    Machine.objects.create(customer=customer, started_at=NOON, stopped_at=NOON + MINUTE / 4)
    Machine.objects.create(customer=customer, started_at=NOON - MINUTE, stopped_at=NOON)

    with onebeat.testing.window(NOON, NOON + MINUTE):
        meter_usage.apply(throw=True)

    customer.refresh_from_db()
    assert customer.credits == 1000 - 60 - 15


def test_the_report_adds_up_the_credits(customer):
    write_report()
    assert Report.objects.get().unspent_credits == 1000


def test_a_refund_is_announced_only_on_commit(
    customer, client, sent_alerts, django_capture_on_commit_callbacks
):
    client.force_login(customer)
    with django_capture_on_commit_callbacks(execute=True):
        client.post("/refunds/", {"credits": 30})
        assert sent_alerts == []

    [alert] = sent_alerts
    assert (alert.kind, alert.subject) == ("refund_requested", str(customer.pk))
