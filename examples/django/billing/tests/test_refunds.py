"""A view's alert, in a TestCase. Both `manage.py test` and pytest run these."""

from django.test import TestCase

import alerts.testing
from billing.models import Customer, Refund


class RefundTests(TestCase):
    def setUp(self):
        self.sent = self.enterContext(alerts.testing.capture())
        self.customer = Customer.objects.create(username="acme", credits=100)
        self.client.force_login(self.customer)

    def ask_for(self, credits):
        # A TestCase never commits, so it has to be told to run what waits for a commit.
        with self.captureOnCommitCallbacks(execute=True):
            return self.client.post("/refunds/", {"credits": credits})

    def test_staff_hear_once_of_a_customers_refunds(self):
        self.ask_for(30)
        self.ask_for(20)

        self.assertEqual(Refund.objects.count(), 2)
        [alert] = self.sent
        self.assertEqual(alert.title, "acme wants 30 credits back")
        self.assertEqual(alert.severity, "P3")  # From CELERY_ONEBEAT.

    def test_nobody_hears_of_a_refund_that_was_rolled_back(self):
        self.assertEqual(self.ask_for(101).status_code, 400)

        self.assertEqual(Refund.objects.count(), 0)
        self.assertEqual(self.sent, [])
