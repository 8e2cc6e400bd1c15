from tests.topologies.deployment import stay_apart


def test_two_namespaces_on_one_redis_stay_apart(tmp_path, redis_server):
    stay_apart(tmp_path, redis_url=redis_server.url)

    names = [*redis_server.client.keys(), *redis_server.client.pubsub_channels()]
    assert {name.partition(":")[0] for name in names} == {"staging", "production"}
