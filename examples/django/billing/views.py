from django import forms
from django.contrib.auth.decorators import login_required
from django.core.exceptions import BadRequest
from django.db.models import F
from django.shortcuts import redirect, render

import alerts
from billing.models import Customer, Refund


class RefundForm(forms.Form):
    credits = forms.IntegerField(min_value=1, max_value=1_000_000)


@login_required
def request_refund(request):
    form = RefundForm(request.POST or None)
    if not form.is_valid():
        return render(request, "form.html", {"form": form})

    customer, credits = request.user, form.cleaned_data["credits"]
    Refund.objects.create(customer=customer, credits=credits)
    alerts.send_on_commit(
        "refund_requested", subject=customer.pk, title=f"{customer} wants {credits} credits back"
    )

    solvent = Customer.objects.filter(pk=customer.pk, credits__gte=credits)
    if not solvent.update(credits=F("credits") - credits):
        raise BadRequest("Not enough credits")  # Rolls back the refund, and the alert with it.
    return redirect("refunds")
