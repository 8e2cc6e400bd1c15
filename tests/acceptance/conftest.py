import pytest

from tests.acceptance.deployment import Case


@pytest.fixture
def case(deployment):
    """Makes a scenario's part of the module's deployment, and ends its alerts afterwards."""
    made = []

    def make(name):
        made.append(Case(deployment, name))
        return made[-1]

    yield make
    for each in made:
        if firing := each.get("alerts"):
            each.resolve(*({"labels": alert["labels"]} for alert in firing))
