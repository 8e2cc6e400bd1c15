"""A store that was never there, and a Redis that is a replica for a while."""

import time

from tests.rig import free_port, wait_for


def health(site):
    done = site.onebeat("health", "beat", check=False)
    return done.returncode, done.stdout + done.stderr


def test_a_beat_that_has_never_reached_its_stores_says_so_and_is_not_healthy(
    site, redis_server, postgres_proxy
):
    site.configure(database_url=postgres_proxy.url)
    redis_server.kill()
    postgres_proxy.cut()
    beat = site.beat()
    for store in ("Redis", "the ledger"):
        beat.wait_for_text(f"ERROR/MainProcess] This beat has never reached {store}")
    status, words = health(site)
    assert status == 1 and "never reached Redis" in words

    redis_server.start()
    wait_for(lambda: "never reached the ledger" in health(site)[1])
    postgres_proxy.resume()
    wait_for(lambda: health(site)[0] == 0)

    redis_server.kill()  # Now it is an outage, which a restart would not mend.
    status, words = health(site)
    assert status == 0 and "no telling" in words


def test_a_worker_takes_work_again_after_its_redis_was_a_replica(shop, site, redis_server):
    shop.write("import time\n@app.task(name='slow', acks_late=True)\ndef slow(): time.sleep(3)")
    worker, beat = shop.start()
    wait_for(shop.ticks, what="the first tick")
    site.python("from shop import app; app.send_task('slow')")
    worker.wait_for_text("Task slow")

    redis_server.client.replicaof("127.0.0.1", free_port())
    time.sleep(8)
    redis_server.client.replicaof("no", "one")
    before = shop.ticks()
    wait_for(lambda: shop.ticks() > before + 3 or not worker.alive, what="more ticks")
    assert worker.alive and beat.alive
