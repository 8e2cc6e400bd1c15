"""A Redis that a test can kill, hang and wipe."""

import time
from pathlib import Path
from urllib.parse import quote

import redis
import trustme

from onebeat_ops.servers import HOST, PrivateRedis, free_port
from tests.rig.waiting import wait_for


class RedisServer(PrivateRedis):
    """After `kill`, `start` brings it back empty on the same port."""

    def __init__(self, folder: Path, **options) -> None:
        super().__init__(folder, **options)
        self.client = redis.Redis.from_url(self.url, decode_responses=True, socket_timeout=10)

    def hang(self) -> None:
        """Accept connections and answer nothing, until `resume`."""
        self.pause()

    def dispatchers(self) -> list[str]:
        """The addresses of the workers and beats that callers would leave their alerts to."""
        keys = [key for key in self.client.keys("*:dispatchers:*") if key.count(":") == 2]
        signs = [
            each for key in keys for each in self.client.zrangebyscore(key, time.time(), "inf")
        ]
        return [address for address, listeners in self.client.pubsub_numsub(*signs) if listeners]

    def wait_for_dispatchers(self, count: int) -> None:
        wait_for(lambda: len(self.dispatchers()) == count, what=f"{count} dispatchers")

    def wipe(self) -> None:
        self.client.flushall()
        self.client.script_flush()

    def kill(self) -> None:
        super().kill()
        self.client.connection_pool.disconnect()


class TlsRedisServer(RedisServer):
    """A Redis that speaks only TLS, with a certificate for `name` from an issuer of its own.

    `url` names the issuer's file, `ca_file`. `bare_url` does not, as a hosted Redis's does not.
    """

    def __init__(self, folder: Path, *, name: str = HOST, password: str = "") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        issuer, port = trustme.CA(), free_port()
        self.ca_file, certificate = folder / "ca.pem", folder / "redis.pem"
        issuer.cert_pem.write_to_path(self.ca_file)
        issuer.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(certificate)
        config = f"""
            port 0
            tls-port {port}
            tls-cert-file "{certificate}"
            tls-key-file "{certificate}"
            tls-auth-clients no
        """
        PrivateRedis.__init__(self, folder, port=port, password=password, config=config)
        login = f":{quote(password, safe='')}@" if password else ""
        self.bare_url = f"rediss://{login}{HOST}:{port}/0"
        self.url = f"{self.bare_url}?ssl_ca_certs={self.ca_file}"
        self.client = redis.Redis.from_url(
            self.url, ssl_check_hostname=False, decode_responses=True, socket_timeout=10
        )
