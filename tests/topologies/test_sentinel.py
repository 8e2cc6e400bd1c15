"""Redis behind three sentinels, as claims and broker, through real failovers."""

import contextlib

import pytest
import redis

from onebeat_ops.servers import HOST, find_program
from tests.rig import Process, RedisServer, Site, free_port, is_listening, wait_for
from tests.topologies.deployment import Deployment

MASTER, PASSWORD, SENTINEL_PASSWORD = "main", "for-redis", "for-sentinels"
# As a pool's process does, which has been idle since before the failover.
STORE_RESULTS = """
    import os, time
    from tasks import app
    app.backend.mark_as_done("one", 1), print("stored before")
    while not os.path.exists("failed-over"):
        time.sleep(0.1)
    app.backend.mark_as_done("two", 2), print("stored after")
"""


class Cluster(contextlib.ExitStack):
    def start(self, folder):
        config = f"masterauth {PASSWORD}\nrepl-diskless-sync-delay 0"
        first = self.enter_context(RedisServer(folder / "0", password=PASSWORD, config=config))
        config += f"\nreplicaof {HOST} {first.port}"
        second = self.enter_context(RedisServer(folder / "1", password=PASSWORD, config=config))
        self.master, self.replica = first, second
        wait_for(lambda: second.client.info()["master_link_status"] == "up", what="the replica")
        self.ports = [free_port() for _ in range(3)]
        self.sentinels = [self._sentinel(folder, port) for port in self.ports]
        self.clients = [redis.Redis(HOST, port, password=SENTINEL_PASSWORD) for port in self.ports]
        wait_for(lambda: all(map(self._knows_all, self.clients)), what="the sentinels to meet")
        return self

    @property
    def url(self):
        return ";".join(f"sentinel://:{PASSWORD}@{HOST}:{port}/0" for port in self.ports)

    def has_failed_over(self):
        masters = [client.sentinel_masters()[MASTER] for client in self.clients[1:]]
        return all(master["port"] == self.replica.port for master in masters)

    def _sentinel(self, folder, port):
        path = folder / f"sentinel-{port}.conf"
        lines = [
            f"bind {HOST}",
            f"port {port}",
            f"requirepass {SENTINEL_PASSWORD}",
            f"sentinel monitor {MASTER} {HOST} {self.master.port} 2",
            f"sentinel auth-pass {MASTER} {PASSWORD}",
            f"sentinel down-after-milliseconds {MASTER} 2000",
            f"sentinel failover-timeout {MASTER} 4000",
        ]
        path.write_text("\n".join(lines))
        process = Process(
            [find_program("redis-sentinel"), path], path.with_suffix(".log"), cwd=folder
        )
        return self.enter_context(process).wait_until(lambda: is_listening(port))

    @staticmethod
    def _knows_all(client):
        master = client.sentinel_masters()[MASTER]
        return master["num-other-sentinels"] == 2 and master["num-slaves"] == 1


@pytest.fixture
def cluster(tmp_path):
    with Cluster() as cluster:
        yield cluster.start(tmp_path)


@pytest.fixture
def deployment(tmp_path, cluster, receiver, database_url):
    sentinel = {"sentinel_master": MASTER, "sentinel_password": SENTINEL_PASSWORD}
    with Site(
        tmp_path / "site", redis_url=cluster.url, database_url=database_url, **sentinel
    ) as site:
        yield Deployment(site, receiver).start()


@pytest.mark.parametrize("failure", ["kill", "hang"])
def test_alerts_and_jobs_go_once_across_a_failover(cluster, deployment, failure):
    """A host that vanishes closes no connection, so to its clients it hangs."""
    deployment.sends_once("before")
    deployment.runs_the_job()
    keeper = deployment.site.spawn_python(STORE_RESULTS).wait_for_text("stored before")

    for process in (cluster.master, cluster.sentinels[0]):
        process.kill() if failure == "kill" else process.pause()
    deployment.site.python("import alerts; alerts.send('trial', 'during')")
    wait_for(lambda: deployment.senders("during"), what="the alert raised in the failover")
    wait_for(cluster.has_failed_over, 60, "the failover")

    deployment.site.write("failed-over", "")
    deployment.runs_the_job(timeout=90)
    keeper.wait_for_text("stored after")
    cluster.master.kill()  # Or an idle process would wait on it, and rightly fail open.
    deployment.sends_once("after")
    cluster.sentinels[0].resume()
    deployment.wakes_a_worker()
    repeat = "import alerts; print(*(alerts.send('trial', s).status for s in ('before', 'during')))"
    assert deployment.site.python(repeat).stdout.split() == ["duplicate", "duplicate"]
    assert [len(deployment.senders(each)) for each in ("before", "during", "after")] == [1, 1, 1]
