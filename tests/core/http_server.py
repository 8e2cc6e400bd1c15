"""A loopback server that answers as a test tells it to, and ways to call it."""

import socketserver
import subprocess
import sys
from contextlib import suppress

from onebeat import http
from onebeat.http import curl, targets

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


class Server(socketserver.ThreadingTCPServer):
    """Answers each request with `reply`: bytes, or a function of the socket and the request."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, reply, *, close=False, tls=None):
        super().__init__(("127.0.0.1", 0), None)
        self.reply, self.close, self.tls = reply, close, tls
        self.requests, self.connections = [], []
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"

    def finish_request(self, sock, address):
        self.connections.append(address)
        with suppress(OSError):
            sock = self.tls.wrap_socket(sock, server_side=True) if self.tls else sock
            while data := sock.recv(65536):
                self.requests.append(data)
                self.reply(sock, data) if callable(self.reply) else sock.sendall(self.reply)
                if self.close:
                    break
            sock.close()


def start_afresh():
    """Forget the environment as it was read, and the kept connections."""
    targets.locate.cache_clear()
    targets._route.cache_clear()
    curl._idle.clear()


def run(code, *args):
    command = [sys.executable, "-c", code, *args]
    return subprocess.run(command, check=True, timeout=60, text=True, stdout=subprocess.PIPE).stdout


def get(url, **options):
    return http.request("GET", url, **{"timeout": 10, **options})
