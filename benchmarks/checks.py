"""A repeat run of the credit check, beside one task of the plain recipe for each row.

Both sides run the same query, and every row is a repeat. Neither is timed while it starts up.
"""

import json
import tempfile
import time
from pathlib import Path

import sqlalchemy as sa

from benchmarks.figures import Figure
from tests.rig import PostgresServer, Receiver, RedisServer, Site, wait_for

LOW_ONE_IN = 50
QUERY = """
select b.id as subject, b.email, b.credits from builders b
where b.credits < 5 and exists (select 1 from apps a where a.builder_id = b.id and a.published)
"""
TITLE = "{email} has {credits} credits left and a published app"
CHECK = f'[checks.low_credits]\nevery = "10m"\nquery = """{QUERY}"""\ntitle = "{TITLE}"'

FIRST_RUN = """
    from alerts import checks
    from onebeat import jobs, runtime

    [job] = checks.jobs(runtime.current().settings)
    jobs.run(job, force=True)
"""
REPEAT_RUNS = """
    import json, re, statistics, time

    times = []
    for _ in range(3):
        began = time.perf_counter()
        figures = jobs.run(job, force=True)
        times.append(time.perf_counter() - began)
        assert figures["duplicate"] == figures["rows"], figures
    peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
    print(json.dumps({"seconds": statistics.median(times), "peak": peak}))
"""
SEED_RECIPE = f"""
    import sys
    from benchmarks import recipe

    recipe.post = lambda *_: None
    for subject in range(0, int(sys.argv[1]), {LOW_ONE_IN}):
        recipe.send("low_credits", subject, window=86400)
"""
RUN_RECIPE = f"""
    import sys, time, sqlalchemy
    from benchmarks import recipe

    with sqlalchemy.create_engine(sys.argv[1]).connect() as db:
        print(time.time())
        for row in db.exec_driver_sql({QUERY!r}).mappings():
            recipe.send.delay("low_credits", row["subject"], {TITLE!r}.format(**row), 86400)
"""


def measure(quick: bool) -> list[Figure]:
    builders = 100_000 if quick else 1_000_000
    with tempfile.TemporaryDirectory() as name, PostgresServer() as postgres:
        folder = Path(name)
        urls = {"SQLite": f"sqlite:///{folder}/app.db", "PostgreSQL": postgres.create_database()}
        return [
            figure
            for database, url in urls.items()
            for figure in _measure(folder / database, database, url, builders)
        ]


def _measure(folder: Path, database: str, url: str, builders: int) -> list[Figure]:
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    ledger = url if database == "PostgreSQL" else f"sqlite:///{folder}/ledger.db"
    with (
        RedisServer(folder / "redis") as redis,
        Receiver() as receiver,
        Site(folder, receiver.url, redis_url=redis.url, database_url=ledger) as site,
    ):
        site.configure(CHECK, app_database_url=url)
        _grow(engine, 0, builders // 10)
        small = _onebeat(site, receiver, builders // 10 // LOW_ONE_IN)
        _grow(engine, builders // 10, builders)
        large = _onebeat(site, receiver, builders // LOW_ONE_IN)
        theirs = _recipe(site, redis, receiver, url, builders)
    work = f"A repeat credit check of {builders:,} builders, {builders // LOW_ONE_IN:,} low"
    return [
        Figure(f"{work} ({database})", "s", large["seconds"], "plain recipe", theirs, goal=40),
        Figure(
            f"Its peak memory at {builders // 10:,} builders ({database})", "MiB", small["peak"]
        ),
        Figure(f"Its peak memory at {builders:,} builders ({database})", "MiB", large["peak"]),
    ]


def _grow(engine: sa.Engine, first: int, end: int) -> None:
    step = f"select i + 1 from n where i + 1 < {end}"
    ids = f"with recursive n(i) as (select {first} union all {step})"
    credits = f"case when i % {LOW_ONE_IN} = 0 then 2.5 else 100 end"
    with engine.begin() as db:
        for statement in (
            "create table if not exists builders"
            " (id integer primary key, email text, credits numeric)",
            "create table if not exists apps (builder_id integer, published boolean)",
            "create index if not exists apps_by_builder on apps (builder_id)",
            f"{ids} insert into builders select i, 'b' || i || '@example.com', {credits} from n",
            f"{ids} insert into apps select i, true from n",
            "analyze",
        ):
            db.execute(sa.text(statement))


def _onebeat(site: Site, receiver: Receiver, low: int) -> dict[str, float]:
    """Let a first run open every window and be delivered, then time the repeats."""
    worker = site.worker()
    site.python(FIRST_RUN, timeout=600)
    wait_for(lambda: len(receiver.requests) >= low, 600, "the first run's alerts")
    worker.stop()
    return json.loads(site.python(FIRST_RUN + REPEAT_RUNS, timeout=600).stdout)


def _recipe(site: Site, redis: RedisServer, receiver: Receiver, url: str, builders: int) -> float:
    """The seconds from the query until a worker has found each row to be a repeat."""
    env = {
        "RECIPE_REDIS_URL": redis.url,
        "RECIPE_WEBHOOK_URL": receiver.url,
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    site.python(SEED_RECIPE, builders, env=env, timeout=600)
    # The last -l counts: a log line for each task would slow the peer.
    worker = site.worker("-l", "WARNING", app="benchmarks.recipe", wait=False, env=env)
    worker.wait_until(lambda: any(c["cmd"] == "brpop" for c in redis.client.client_list()))
    redis.client.config_resetstat()
    posts = len(receiver.requests)

    def drained() -> bool:
        sets = redis.client.info("commandstats").get("cmdstat_set", {"calls": 0})
        return sets["calls"] >= builders // LOW_ONE_IN

    began = float(site.python(RUN_RECIPE, url, env=env, timeout=600).stdout)
    wait_for(drained, 600, "the recipe's tasks")
    seconds = time.time() - began
    assert len(receiver.requests) == posts, "the recipe's rows were not repeats"
    return seconds
