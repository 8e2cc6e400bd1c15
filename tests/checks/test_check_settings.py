"""A mistake in a check's table is named before anything runs."""

import re
from decimal import Decimal

import pytest

from alerts import checks
from alerts.checks.templates import text
from onebeat.errors import SettingsError
from onebeat.settings import Settings

QUERY = {"every": "1m", "query": "select 1 as subject"}
PROBE = {"every": "1m", "url": "http://127.0.0.1/"}


def settings(table, app_database_url="sqlite:///app.db"):
    return Settings.model_construct(checks={"a": table}, app_database_url=app_database_url)


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({"every": "1m"}, ": needs either a query or"),
        (QUERY | PROBE, ": needs either a query or"),
        ({"query": "select 1"}, ": needs a schedule"),
        (QUERY | {"query": " "}, ".query: "),
        (QUERY | {"title": "{email"}, ".title: has a brace without a column"),
        (QUERY | {"title": "{}"}, ".title: has a brace without a column"),
        (QUERY | {"resolves": True}, ".resolves: unknown key (did you mean resolve?)"),
        (QUERY | {"timeout": "1h"}, ".timeout: should be less than or equal to 1200"),
        (PROBE | {"url": "example.com"}, ".url: must be a URL"),
        (PROBE | {"failures": 0}, ".failures: "),
        (PROBE | {"status": 20}, ".status.0: "),
    ],
)
def test_a_mistake_names_its_place(table, complaint):
    with pytest.raises(SettingsError, match=re.escape(f"checks.a{complaint}")):
        checks.jobs(settings(table))


def test_only_a_query_needs_the_users_database():
    assert [job.name for job in checks.jobs(settings(PROBE, None))] == ["checks.a"]
    with pytest.raises(SettingsError, match=r"app_database_url: is required by .* checks\.a"):
        checks.jobs(settings(QUERY, None))


def test_a_decimal_keeps_its_digits():
    for digits in ("0.00000001", "4.990", "12345678901234567890.123456789012345"):
        assert text(Decimal(digits)) == digits
