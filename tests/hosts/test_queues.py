"""Brokers on which a queue cannot just be made up: the worker runs, and alerts go."""

import pytest

from onebeat_ops.servers import HOST
from tests.rig import free_port, wait_for
from tests.topologies.rabbitmq import rabbitmq

DISPATCH = "from shop import app; app.tasks['alerts.dispatch'].delay(kind='{}')"


def assert_it_works(shop, receiver, kind="trial"):
    worker, beat = shop.start("--without-mingle", "--without-gossip")
    shop.site.python(DISPATCH.format(kind))
    receiver.wait_for_alerts(1, kind)
    wait_for(shop.ticks, what="the scheduled task")
    assert worker.alive
    output = worker.output()
    for process in (worker, beat):
        process.kill()
    return output


@pytest.mark.parametrize("declared", [["celery"], ["celery", "onebeat.alerts"]])
def test_an_app_that_lists_its_queues(shop, receiver, declared):
    shop.write(
        "from kombu import Queue\napp.conf.task_create_missing_queues = False\n"
        f"app.conf.task_queues = [Queue(name, routing_key=name) for name in {declared}]"
    )
    assert ("onebeat.alerts" in assert_it_works(shop, receiver)) == ("onebeat.alerts" in declared)


def test_sqs_with_predefined_queues(shop, site, receiver):
    import boto3  # Slow to import, and absent from the pass on an older Celery.
    from moto.server import ThreadedMotoServer

    port = free_port()
    server = ThreadedMotoServer(HOST, port, verbose=False)
    server.start()
    try:
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        sqs = boto3.client("sqs", "us-east-1", endpoint_url=f"http://{HOST}:{port}", **keys)
        url = sqs.create_queue(QueueName="celery")["QueueUrl"]
        options = {"predefined_queues": {"celery": {"url": url}}, "is_secure": False}
        options |= {"region": "us-east-1", "wait_time_seconds": 1}
        shop.write(f"app.conf.broker_transport_options = {options}", f"sqs://a:b@{HOST}:{port}")
        site.env |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": sqs.meta.endpoint_url}
        assert_it_works(shop, receiver)
    finally:
        server.stop()


def test_quorum_queues(shop, receiver, tmp_path):
    with rabbitmq(tmp_path) as broker:
        for setting in ("task_create_missing_queue_type", "task_default_queue_type"):
            options = {setting: "quorum", "task_default_queue": setting}
            shop.write(f"app.conf.update({options})", broker.url)
            assert_it_works(shop, receiver, setting)
