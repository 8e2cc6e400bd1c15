"""Wherever stock beat schedules, Onebeat does: every way in which Celery can be told of Redis."""

import contextlib
import json
from types import SimpleNamespace

import pytest
import redis

from onebeat_ops.servers import HOST, find_program
from tests.rig import (
    Process,
    RedisServer,
    Site,
    TlsRedisServer,
    free_port,
    is_listening,
    wait_for,
)

PASSWORD = "p@ss/word"

# Each is Python, for `app.conf.update(...)`. `s` holds the servers' addresses.
FORMS = {
    "a URL": "broker_url=s.url",
    "TLS unchecked, with rediss": "broker_url=s.tls, broker_use_ssl={'ssl_cert_reqs': CERT_NONE}",
    "TLS unchecked, with redis": (
        "broker_url=s.tls.replace('rediss', 'redis'), broker_use_ssl={'ssl_cert_reqs': CERT_NONE}"
    ),
    "TLS with its issuer": (
        "broker_url=s.tls, broker_use_ssl={'ssl_cert_reqs': CERT_REQUIRED, 'ssl_ca_certs': s.ca}"
    ),
    "TLS in the URL": "broker_url=s.tls + '?ssl_cert_reqs=CERT_NONE'",
    "TLS with nothing said": "broker_url=s.tls",
    "the same URL as redis_url": (
        "broker_url=s.tls, broker_use_ssl={'ssl_cert_reqs': CERT_NONE},onebeat={'redis_url': s.tls}"
    ),
    "CELERY_BROKER_URL": "broker_url=s.dead",
    "-b": "broker_url=s.dead",
    "a URL for writing": "broker_url=s.dead, broker_write_url=s.url, broker_read_url=s.url",
    "a socket": "broker_url=f'redis+socket://:{s.quoted}@{s.socket}?virtual_host=0'",
    "a password apart": "broker_url=f'redis://{s.host}:{s.port}', broker_password=s.password",
    "no URL at all": (
        "broker_transport='redis', broker_host=s.host, broker_port=s.port,"
        "broker_password=s.password"
    ),
    "a user": "broker_url=f'redis://shop:secret@{s.host}:{s.port}/0'",
    "a list whose first is dead": "broker_url=[s.dead, s.url]",
    "a key prefix": "broker_url=s.url, broker_transport_options={'global_keyprefix': 'shop:'}",
    "Sentinel": "broker_url=s.sentinels, broker_transport_options={'master_name': 'main'}",
    "Redis only for results": (
        "broker_url='filesystem://', result_backend=s.tls,"
        "redis_backend_use_ssl={'ssl_cert_reqs': CERT_NONE},"
        "broker_transport_options={'data_folder_in': '.', 'data_folder_out': '.'}"
    ),
}

APP = """
import json, os
from ssl import CERT_NONE, CERT_REQUIRED
from types import SimpleNamespace
from celery import Celery

s = SimpleNamespace(**json.loads(os.environ["SERVERS"]))
app = Celery("shop")
app.conf.update({form})
app.conf.task_default_queue = os.environ["QUEUE"]
app.conf.beat_schedule = dict(tick=dict(task="tick", schedule=1))
"""


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("redis")
    config = f"unixsocket {folder}/r.sock\nuser shop on >secret ~* &* +@all"
    with contextlib.ExitStack() as stack:
        plain = RedisServer(folder, password="secret", config=config)
        stack.enter_context(plain)
        plain.client.config_set("requirepass", PASSWORD)
        tls = stack.enter_context(TlsRedisServer(folder / "tls", password=PASSWORD))
        port, quoted = free_port(), "p%40ss%2Fword"
        (folder / "sentinel.conf").write_text(
            f"bind {HOST}\nport {port}\nsentinel monitor main {HOST} {plain.port} 1\n"
            f"sentinel auth-pass main {PASSWORD}\n"
        )
        command = [find_program("redis-sentinel"), folder / "sentinel.conf"]
        sentinel = stack.enter_context(Process(command, folder / "sentinel.log", cwd=folder))
        sentinel.wait_until(lambda: is_listening(port))
        addresses = {
            "url": f"redis://:{quoted}@{HOST}:{plain.port}/0",
            "dead": f"redis://{HOST}:{free_port()}/0",
            "tls": tls.bare_url,
            "ca": str(tls.ca_file),
            "socket": f"{folder}/r.sock",
            "host": HOST,
            "port": plain.port,
            "password": PASSWORD,
            "quoted": quoted,
            "sentinels": ";".join(f"sentinel://:{quoted}@{HOST}:{p}" for p in (free_port(), port)),
        }
        clients = [redis.Redis.from_url(addresses["url"]), tls.client]
        yield SimpleNamespace(addresses=addresses, clients=clients)


@pytest.mark.parametrize("form", FORMS)
def test_wherever_stock_beat_schedules_onebeat_does(form, servers, tmp_path):
    def published(queue):
        in_redis = sum(c.llen(key) for c in servers.clients for key in (queue, f"shop:{queue}"))
        return in_redis + len(list(site.folder.glob(f"*.{queue}.msg")))

    def has_claimed():
        return any(client.keys("onebeat:*job*") for client in servers.clients)

    for client in servers.clients:
        client.flushall()
    url = servers.addresses["url"]
    with Site(tmp_path) as site:
        site.write("shop.py", APP.format(form=FORMS[form]))
        site.env["SERVERS"] = json.dumps(servers.addresses)
        if form == "CELERY_BROKER_URL":
            site.env[form] = url
        beat = ["celery", "-A", "shop", *(["-b", url] if form == "-b" else []), "beat"]
        site.spawn(*beat, name="stock", env={"QUEUE": "stock"})
        ours = site.spawn(*beat, "-S", "onebeat:Scheduler", name="ours", env={"QUEUE": "ours"})

        wait_for(lambda: published("stock"), 60, "stock beat, which is the control")
        wait_for(lambda: published("ours") or not ours.alive, 60, "Onebeat")
        assert ours.alive
        wait_for(has_claimed, what="a claim in the app's Redis")
        assert "p%40ss" not in ours.output() and PASSWORD not in ours.output()
