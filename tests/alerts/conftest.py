import pytest
import sqlalchemy as sa

from onebeat import runtime
from tests.rig import Receiver


@pytest.fixture
def second(site):
    """A second webhook channel, named `second`."""
    with Receiver() as receiver:
        site.configure(f'[channels.second]\ntype = "webhook"\nurl = "{receiver.url}"')
        yield receiver


@pytest.fixture
def sql():
    """Run a statement on the active site's ledger."""

    def run(statement, **binds):
        def work(db):
            result = db.execute(sa.text(statement), binds)
            return [tuple(row) for row in result] if result.returns_rows else None

        return runtime.current().ledger.write(work)

    return run


@pytest.fixture
def states(sql):
    return lambda: [state for (state,) in sql("select state from onebeat_deliveries order by id")]
