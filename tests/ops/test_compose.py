"""docker-compose.yml is valid and safe, and its commands work. No container is started."""

from pathlib import Path
from urllib.parse import urlsplit

import pytest
import urllib3
import yaml

from onebeat_ops.servers import find_program
from tests.rig import Site, free_port, is_listening, wait_for

ROOT = Path(__file__).parents[2]
SECRETS = {
    "REDIS_PASSWORD": "for-redis",
    "POSTGRES_PASSWORD": "for-postgres",
    "FLOWER_PASSWORD": "for-flower",
}


@pytest.fixture
def host(tmp_path):
    with Site(tmp_path / "host") as site:
        site.write("docker-compose.yml", (ROOT / "docker-compose.yml").read_text())
        yield site


@pytest.fixture
def services(host):
    done = host.run(find_program("docker-compose"), "config", env=SECRETS)
    return yaml.safe_load(done.stdout)["services"]


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(host, secret):
    config = [find_program("docker-compose"), "config", "-q"]
    done = host.run(*config, env=SECRETS | {secret: ""}, check=False)
    assert done.returncode != 0
    assert "set it in .env" in done.stderr


def test_only_flower_is_published_and_on_loopback(services):
    [(name, [port])] = [(name, each["ports"]) for name, each in services.items() if "ports" in each]
    assert name == "flower"
    assert "127.0.0.1" in str(port)


def test_the_commands_run_two_healthy_replicas_and_a_guarded_flower(host, services, postgres_url):
    redis_port, flower_port = free_port(), free_port()
    host.env["ONEBEAT_CONFIG"] = str(ROOT / "deploy/onebeat.toml")

    def environment(name):
        """The service's own, with local addresses in place of the Compose network's."""
        env = {key: str(value or "") for key, value in services[name]["environment"].items()}
        database = urlsplit(env["ONEBEAT_DATABASE_URL"])
        assert database.hostname == "postgres"
        assert database.username == services["postgres"]["environment"]["POSTGRES_USER"]
        assert database.password == services["postgres"]["environment"]["POSTGRES_PASSWORD"]
        local = {
            "@redis:6379/": f"@127.0.0.1:{redis_port}/",
            "@postgres:5432/onebeat": "@" + postgres_url.partition("@")[2],
        }
        for inside, outside in local.items():
            env = {key: value.replace(inside, outside) for key, value in env.items()}
        return env | {"FLOWER_ADDRESS": "127.0.0.1", "FLOWER_PORT": str(flower_port)}

    def healthy(name):
        _, *test = services[name]["healthcheck"]["test"]
        test = [word.replace(":5555/", f":{flower_port}/") for word in test]
        return host.run(*test, env=environment(name), check=False).returncode == 0

    redis = host.spawn(*services["redis"]["command"], "--bind", "127.0.0.1", "--port", redis_port)
    redis.wait_until(lambda: is_listening(redis_port))
    _, cli, *ping = services["redis"]["healthcheck"]["test"]
    host.run(cli, "-p", redis_port, *ping, env=services["redis"]["environment"])
    assert host.run(cli, "-p", redis_port, *ping, check=False).returncode != 0

    running = {
        name: host.spawn(*services[name]["command"], name=name, env=environment(name))
        for name in ("worker-1", "beat-1", "worker-2", "beat-2", "flower")
    }
    for name in running:
        wait_for(lambda name=name: healthy(name), 90, f"{name} to be healthy")

    def dispatch(**login):
        url = f"http://127.0.0.1:{flower_port}/api/task/async-apply/alerts.dispatch"
        body = {"kwargs": {"kind": "disk_full"}}
        return urllib3.request("POST", url, json=body, headers=login, timeout=30).status

    assert dispatch() == 401
    assert dispatch(**urllib3.make_headers(basic_auth="onebeat:for-flower")) == 200
    wait_for(lambda: any("ALERT" in each.output() for each in running.values()), 30, "the alert")

    running["beat-2"].kill()
    wait_for(lambda: not healthy("beat-2"), 60, "a dead beat to be unhealthy")
    assert healthy("beat-1")
