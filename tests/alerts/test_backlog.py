"""Leasing from a backlog takes work that grows no faster than the backlog."""

import time

import pytest
import sqlalchemy as sa

from alerts.delivery import outbox
from alerts.delivery.lanes import Lanes
from onebeat import runtime

BACKLOG = 2000
ADD = """
    insert into onebeat_deliveries (alert_id, key, channel, state, finished_at,
        is_resolve, urgent, overtakes, due_at, expires_at, failures)
    select :state || n, :state || n, 'ops', :state, case when :state = 'delivered' then 0 end,
        false, false, false, 0, 0, 0
    from generate_series(1, :count) n
"""
ROWS_READ = """
    select sum(pg_stat_get_xact_tuples_returned(oid)) from pg_class
    where relname like 'onebeat_deliveries%'
"""


@pytest.mark.parametrize("history", [0, BACKLOG, 10 * BACKLOG])
def test_postgresql_leases_well_on_statistics_from_before_a_burst(site, postgres_url, sql, history):
    site.configure(database_url=postgres_url)
    site.activate()
    sql("alter table onebeat_deliveries set (autovacuum_enabled = false)")
    sql(ADD, state="delivered", count=history)
    sql("analyze onebeat_deliveries")
    sql(ADD, state="pending", count=BACKLOG)
    lane = runtime.current().part(Lanes)["ops", False]

    def rows_read_to_lease(db):
        before = db.scalar(sa.text(ROWS_READ))
        outbox.Outlook(runtime.current()).read(db)
        outbox.rows_of(db, outbox.take(db, lane, 500, "lease", time.time()))
        return db.scalar(sa.text(ROWS_READ)) - before

    assert runtime.current().ledger.write(rows_read_to_lease, 60) < 10 * BACKLOG
    assert sql("select count(*) from onebeat_deliveries where token = 'lease'") == [(500,)]
