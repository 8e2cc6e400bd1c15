"""Redis with a password, reached only over TLS, for claims, the broker and results."""

import json
from urllib.parse import quote

import pytest

from tests.rig import Site, TlsRedisServer
from tests.topologies.deployment import Deployment

PASSWORD = "p@ss/word+1"

CONNECT = """
import json
from onebeat import broker, runtime
from tasks import app

def connects(attempt):
    try:
        attempt()
    except Exception as error:
        return str(error)
    return True

publisher = broker.Publisher(runtime.Runtime(runtime.current().settings))
print(json.dumps({
    "claims": connects(lambda: runtime.current().redis.call("PING")),
    "wake-ups": connects(publisher.connect_afresh),
    "broker": connects(lambda: app.connection().ensure_connection(max_retries=0)),
    "results": connects(lambda: app.backend.client.ping()),
}))
"""


@pytest.fixture
def tls_site(tmp_path, receiver, database_url, request):
    """The server's certificate names `name`. The site trusts its issuer if `trusted`."""
    name, trusted = getattr(request, "param", ("127.0.0.1", True))
    with TlsRedisServer(tmp_path / "redis", name=name, password=PASSWORD) as server:
        stores = {"redis_url": server.url if trusted else server.bare_url}
        with Site(tmp_path / "site", receiver.url, database_url=database_url, **stores) as site:
            yield site


def test_alerts_and_jobs_go_once_over_tls_and_the_password_is_never_logged(tls_site, receiver):
    deployment = Deployment(tls_site, receiver).start()

    deployment.sends_once("first")
    deployment.wakes_a_worker()
    deployment.runs_the_job()

    logs = "".join(process.output() for process in deployment.processes)
    assert PASSWORD not in logs
    assert quote(PASSWORD, safe="") not in logs


@pytest.mark.parametrize(
    "tls_site",
    [("127.0.0.1", False), ("redis.example.com", True)],
    ids=["unknown issuer", "another name"],
    indirect=True,
)
def test_no_connection_accepts_a_wrong_certificate_and_alerts_still_go(tls_site, receiver):
    answers = json.loads(tls_site.python(CONNECT).stdout)
    assert [name for name, why in answers.items() if "certificate verify" not in str(why)] == []

    tls_site.python("import alerts; alerts.send('trial', 1)")
    assert len(receiver.wait_for_alerts()) == 1
