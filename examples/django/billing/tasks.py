from celery import shared_task
from django.db import transaction
from django.db.models import F, Sum

import onebeat
from billing.models import Charge, Customer, Machine, Report


@shared_task(base=onebeat.WindowTask, safe_to_repeat=False, time_limit=300)
@transaction.atomic
def meter_usage():
    """Charge for the time since the last run. The windows have no gap and no overlap."""
    window = onebeat.current_window()
    machines = Machine.objects.filter(started_at__lt=window.end)
    for machine in machines.exclude(stopped_at__lte=window.start):
        start = max(window.start, machine.started_at)
        end = min(window.end, machine.stopped_at or window.end)
        credits = round((end - start).total_seconds())
        Charge.objects.create(machine=machine, start=start, end=end, credits=credits)
        Customer.objects.filter(pk=machine.customer_id).update(credits=F("credits") - credits)


@shared_task
def write_report():
    """A plain task, which knows nothing of Onebeat. It too runs once, however many beats run."""
    totals = Customer.objects.aggregate(unspent_credits=Sum("credits", default=0))
    Report.objects.create(**totals)
