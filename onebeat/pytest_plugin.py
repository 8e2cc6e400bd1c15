"""Onebeat's pytest fixture. pytest loads this in every project, so it imports little."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import pytest


@pytest.fixture
def sent_alerts() -> Iterator[list[Any]]:
    """The alerts and resolves that the test raises. None leaves the process."""
    with import_module("alerts.testing").capture() as sent:
        yield sent
