from django.contrib.auth.models import AbstractUser
from django.db import models
from django.utils import timezone


class Customer(AbstractUser):
    credits = models.IntegerField(default=3600, help_text="One runs a machine for a second.")


class Machine(models.Model):
    customer = models.ForeignKey(Customer, models.CASCADE)
    started_at = models.DateTimeField(default=timezone.now)
    stopped_at = models.DateTimeField(null=True, blank=True)


class Charge(models.Model):
    machine = models.ForeignKey(Machine, models.PROTECT)
    start = models.DateTimeField()
    end = models.DateTimeField()
    credits = models.PositiveIntegerField()


class Refund(models.Model):
    customer = models.ForeignKey(Customer, models.PROTECT)
    credits = models.PositiveIntegerField()


class Report(models.Model):
    written_at = models.DateTimeField(auto_now_add=True)
    unspent_credits = models.BigIntegerField()
