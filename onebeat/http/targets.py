"""Where a URL leads: the proxy on the way, and the authorities that may vouch for the host."""

import os
import re
import ssl
from base64 import b64encode
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote, unquote_to_bytes, urlsplit
from urllib.request import getproxies, proxy_bypass

import pycurl

_HOST = re.compile(r"[\w.:%\[\]-]+", re.ASCII)
_UNQUOTED = "%/?:@!$&'()*+,;=[]"


@dataclass(frozen=True, slots=True, repr=False)
class Target:
    name: str
    """The host and port: all of the URL that an error may show."""
    options: dict[int, str]
    """For libcurl."""
    headers: dict[str, str]


@lru_cache(maxsize=256)
def locate(text: str) -> Target:
    """Raises a ValueError, which does not quote `text`, unless it is an HTTP URL."""
    try:
        url = urlsplit(text)
        login, _, address = url.netloc.rpartition("@")
        name = address.encode("idna").decode() if not address.isascii() else address
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        path = quote(f"{url.path}?{url.query}" if url.query else url.path, _UNQUOTED)
    except ValueError:
        valid = False
    if not (valid and _HOST.fullmatch(name)):
        raise ValueError("must be a URL that begins with http:// or https://")
    options = {pycurl.URL: f"{url.scheme}://{name}{path}", **_route(url.scheme, name)}
    return Target(name, options, _authorization(login))


@lru_cache(maxsize=256)
def _route(scheme: str, name: str) -> dict[int, str]:
    # By itself, libcurl would ignore HTTP_PROXY in capitals and a port in no_proxy. It adds CIDR.
    proxies = getproxies()
    proxy = "" if proxy_bypass(name) else proxies.get(scheme) or proxies.get("all", "")
    return {pycurl.PROXY: proxy, pycurl.NOPROXY: proxies.get("no", ""), **_authorities()}


def _authorities() -> dict[int, str]:
    """Those that Python trusts. The libcurl in pycurl's wheel was built for another system."""
    paths = ssl.get_default_verify_paths()
    options: dict[int, str] = {}
    if paths.cafile:
        options |= {pycurl.CAINFO: paths.cafile, pycurl.PROXY_CAINFO: paths.cafile}
    # The system's file holds all that its folder does, and libcurl caches only a file by itself.
    if paths.capath and (not paths.cafile or {"SSL_CERT_FILE", "SSL_CERT_DIR"} & set(os.environ)):
        options |= {pycurl.CAPATH: paths.capath, pycurl.PROXY_CAPATH: paths.capath}
    return options


def _authorization(login: str) -> dict[str, str]:
    if not login:
        return {}
    pair = unquote_to_bytes(login if ":" in login else f"{login}:")
    return {"authorization": f"Basic {b64encode(pair).decode()}"}
