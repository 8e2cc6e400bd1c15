"""A job's schedule as the settings give it."""

from typing import Self

from pydantic import field_validator, model_validator

from onebeat.jobs import zones
from onebeat.jobs.schedules import Interval, Schedule, typed_cron
from onebeat.settings.sections import Duration, Section


class Timing(Section):
    """`every`, or `cron` with a `timezone`. A subclass may give `every` a default."""

    every: Duration | None = None
    cron: str | None = None
    timezone: str = "UTC"

    @field_validator("timezone")
    @classmethod
    def _in_any_case(cls, typed: str) -> str:
        return zones.in_any_case(typed)

    @model_validator(mode="after")
    def _names_one_schedule(self) -> Self:
        if self.cron is not None and "every" in self.model_fields_set:
            raise ValueError("give every or cron, not both")
        if self.cron is None and "timezone" in self.model_fields_set:
            raise ValueError("timezone goes with cron; every counts from midnight UTC")
        self.schedule()
        return self

    def schedule(self) -> Schedule:
        if self.cron is not None:
            return typed_cron(self.cron, self.timezone)
        if self.every is None:
            raise ValueError('needs a schedule, such as every = "10m" or cron = "0 9 * * 1-5"')
        return Interval(float(self.every))
