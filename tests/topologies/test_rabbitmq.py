"""RabbitMQ as the broker, with Redis for claims alone."""

import pytest

from tests.rig import wait_for
from tests.topologies.deployment import Deployment, stay_apart
from tests.topologies.rabbitmq import rabbitmq


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with rabbitmq(tmp_path_factory.mktemp("rabbitmq")) as server:
        yield server


def test_two_namespaces_on_one_rabbitmq_stay_apart(tmp_path, redis_server, broker):
    stay_apart(tmp_path, redis_url=redis_server.url, broker_url=broker.url)


def test_alerts_and_jobs_go_once_and_outlive_the_broker(site, receiver, broker):
    site.configure(broker_url=broker.url)
    deployment = Deployment(site, receiver).start()
    deployment.sends_once("before")
    deployment.wakes_a_worker()
    deployment.runs_the_job()

    broker.kill()
    site.python("import alerts; alerts.send('trial', 'during')")
    wait_for(lambda: deployment.senders("during"), what="the alert raised without a broker")
    broker.start()

    deployment.runs_the_job()
    deployment.sends_once("after")
    deployment.wakes_a_worker()
    assert [len(deployment.senders(each)) for each in ("before", "during", "after")] == [1, 1, 1]
