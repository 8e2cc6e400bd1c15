"""A check that asks a URL, and raises service_down when it has failed often enough in a row."""

from typing import Annotated, Any

from pydantic import Field

from alerts import conditions
from alerts.alert import Alert, key_of
from alerts.checks.check import Check, shown
from alerts.store import probes
from onebeat import http, runtime
from onebeat.errors import Unavailable
from onebeat.jobs import current_window
from onebeat.settings import Settings
from onebeat.settings.sections import Duration, OneOrMore

KIND = "service_down"


class Probe(Check):
    url: http.Url
    headers: http.Headers = Field(default_factory=dict)
    status: OneOrMore[Annotated[int, Field(ge=200, le=599)]] = Field(default_factory=list)
    timeout: Duration = Field(10.0, le=1200)
    failures: int = Field(3, ge=1)
    labels: dict[str, str] = Field(default_factory=dict)

    def run(self, name: str, settings: Settings) -> dict[str, Any]:
        cause = self._fault()
        in_a_row = _count(name, failed=cause is not None)
        if cause is None:
            resolved = conditions.recover([key_of(KIND, name)])
            return {"up": True} | ({"resolved": resolved} if resolved else {})
        figures = {"up": False, "cause": cause, "failures": in_a_row}
        if in_a_row is None:  # The ledger has the count and is down, so send.
            body = f"{cause}\nFailures could not be counted, because the ledger is down."
        elif in_a_row >= self.failures:
            body = f"{cause}\nFailures in a row: {in_a_row}"
        else:
            return figures
        if (status := conditions.report(self._alert(name, body)).status) == "failed":
            raise Unavailable("its alert could be neither recorded nor delivered")
        return figures | {status: 1}

    def preview(self, name: str, settings: Settings) -> dict[str, Any]:
        if cause := self._fault():
            return {"up": False, "cause": cause, "alerts": [shown(self._alert(name, cause))]}
        return {"up": True, "alerts": []}

    def _fault(self) -> str | None:
        # A kept connection would hide an expired certificate, or a server that takes no new one.
        headers = self.headers | {"connection": "close"}
        try:
            status = http.request("GET", self.url, headers=headers, timeout=self.timeout).status
        except http.HttpError as error:
            return str(error)
        if status in (self.status or range(200, 300)):
            return None
        return f"HTTP {status}, expected {' or '.join(map(str, self.status)) or '2xx'}"

    def _alert(self, name: str, body: str) -> Alert:
        return Alert(KIND, name, f"{name} is down", body, self.severity, self.window, self.labels)


def _count(name: str, *, failed: bool) -> int | None:
    """Record a result. Returns the failures in a row, or None without a ledger."""
    current, window = runtime.current(), current_window().end.timestamp()
    # Without Redis every replica may run this window, and it is still one failure.
    once = not current.redis.up
    try:
        return current.ledger.write(lambda db: probes.count(db, name, window, failed, once))
    except Unavailable:
        return None
