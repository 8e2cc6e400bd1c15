"""The table [reconcile] of the settings."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from onebeat.errors import SettingsError
from onebeat.jobs.timing import Timing
from onebeat.settings import Settings
from onebeat.settings.sections import Duration, Section, parse

_NAME = r'"[^"]+"|[^".]+'
_TABLE = re.compile(rf"(?:({_NAME})\.)?({_NAME})")


def _unquoted(name: object) -> object:
    """Names are always taken as they are spelled, but people copy them from SQL with quotes."""
    return name.strip().strip('"') if isinstance(name, str) else name


def _share(value: object) -> float:
    text = str(value).strip()
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise ValueError('must be a share, such as "25%" or 0.25')
    return share


Word = Annotated[str, Field(min_length=1)]
Name = Annotated[Word, BeforeValidator(_unquoted)]


class Columns(Section):
    id: Name
    sandbox_id: Name
    state: Name
    version: Name | None = None

    @model_validator(mode="after")
    def _writes_spare_the_ids(self) -> Self:
        if self.state == self.version or {self.state, self.version} & {self.id, self.sandbox_id}:
            raise ValueError("state and version must each be a column of its own")
        return self


class States(Section):
    running: Word
    paused: Word
    gone: Word

    @model_validator(mode="after")
    def _differ(self) -> Self:
        if len({self.running, self.paused, self.gone}) < 3:
            raise ValueError("running, paused and gone must be three different words")
        return self


class ReconcileSettings(Timing):
    every: Duration | None = 120.0
    provider: dict[str, Any]
    table: str
    columns: Columns
    states: States
    where: Word | None = None
    max_missing: Annotated[float, BeforeValidator(_share)] = 0.25
    orphan_after: Duration = 600.0
    timeout: Duration = 600.0

    @field_validator("table")
    @classmethod
    def _is_a_table(cls, table: str) -> str:
        if not _TABLE.fullmatch(table):
            raise ValueError('must be a name, or "schema.table"')
        return table

    @property
    def schema_and_name(self) -> tuple[str | None, str]:
        *schema, name = (part.strip('"') for part in re.findall(_NAME, self.table))
        return next(iter(schema), None), name


def read(settings: Settings) -> ReconcileSettings:
    if settings.reconcile is None:
        raise SettingsError("reconcile: the settings have no [reconcile] table")
    own = parse(ReconcileSettings, settings.reconcile, "reconcile")
    settings.require_app_database("reconcile")
    return own
