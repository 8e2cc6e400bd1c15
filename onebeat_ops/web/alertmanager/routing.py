"""The routes in Alertmanager's notation, which `amtool config routes` reads from the status.

It has names and conditions only. The rest of the settings holds secrets.
"""

import json
import re
from collections.abc import Iterable, Iterator

from onebeat.settings.model import Route, Settings
from onebeat_ops.web.alertmanager.events import USUAL_SEVERITIES

_WILDCARDS = {"*": ".*", "?": "."}


def config(settings: Settings) -> str:
    """As JSON, which is also YAML. A route's channels are one receiver, such as `chat,pager`."""
    routes = [
        {"receiver": ",".join(route.channels), "matchers": matchers, "continue": True}
        for route in settings.routes
        for matchers in _alternatives(route, settings)
    ]
    default = ",".join(settings.default_channels or settings.channels)
    names = sorted({default, *(",".join(route.channels) for route in settings.routes)})
    tree = {"route": {"receiver": default, "routes": routes}}
    return json.dumps(tree | {"receivers": [{"name": n} for n in names]}, ensure_ascii=False)


def _alternatives(route: Route, settings: Settings) -> Iterator[list[str]]:
    """A posted alert meets `route` if it meets one of these lists of matchers."""
    always = [_matcher(name, "=~", _any(values)) for name, values in route.labels.items()]
    if route.kind:
        always.append(_matcher("alertname", "=~", "|".join(map(_from_glob, route.kind))))
    if not route.severity:
        yield always
        return
    # The severity is the label's if that is P0 to P3, else the kind's, else that of a usual word.
    yield [*always, _matcher("severity", "=~", f"(?i){_any(route.severity)}")]
    always.append(_matcher("severity", "!~", "(?i)P[0-3]"))
    fixed = {name: kind.severity for name, kind in settings.kinds.items() if kind.severity}
    if kinds := [name for name, severity in fixed.items() if severity in route.severity]:
        yield [*always, _matcher("alertname", "=~", _any(kinds))]
    if fixed:
        always.append(_matcher("alertname", "!~", _any(fixed)))
    inside = [word for word, severity in USUAL_SEVERITIES.items() if severity in route.severity]
    if "P2" in route.severity:  # Any other word is a P2.
        outside = [word for word in USUAL_SEVERITIES if word not in inside]
        yield [*always, _matcher("severity", "!~", f"(?i){_any(['P0', *outside])}")]
    elif inside:
        yield [*always, _matcher("severity", "=~", f"(?i){_any(inside)}")]


def _matcher(name: str, operator: str, pattern: str) -> str:
    # Before 0.27, amtool reads no name in quotes.
    plain = name if re.fullmatch(r"[a-zA-Z_]\w*", name, re.ASCII) else _quoted(name)
    return f"{plain}{operator}{_quoted(pattern)}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _any(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, texts))


def _from_glob(glob: str) -> str:
    def meaning(part: re.Match[str]) -> str:
        if part[1]:
            return f"[{re.sub('^!', '^', part[1])}]"
        return _WILDCARDS.get(part[0]) or re.escape(part[0])

    return re.sub(r"\[([^]]+)]|.", meaning, glob)
