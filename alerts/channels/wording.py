"""How a message or a digest reads, in plain text. Each channel escapes and lays out the parts."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from alerts.message import Message

LINK = r"https?://[^\s<>|*`\[\]]*[\w/=]"
_KINDS_SHOWN = 10
_MENTION = re.compile(r"(?<![\w/])@(?=\w)|<(?=[!@#])")


@dataclass(frozen=True, slots=True)
class Text:
    headline: str
    """One line, such as "[P1] api is down"."""
    body: str
    facts: str
    """The kind, subject, repeats and labels, one a line."""

    def fitted(self, limit: int, escape: Callable[[str], str] = str) -> "Text":
        """Escaped, and at most `limit` long with a line break between parts. The body gives way."""
        headline = fit(self.headline, limit // 2, escape)
        body_share = min(length(escape(self.body)), (limit - length(headline)) // 2)
        facts = fit(self.facts, limit - 2 - length(headline) - body_share, escape)
        body = fit(self.body, limit - 2 - length(headline) - length(facts), escape)
        return Text(headline, body, facts)

    def join(self, gap: str = "\n") -> str:
        return gap.join(part for part in (self.headline, self.body, self.facts) if part)


def single(message: Message) -> Text:
    facts = [("kind", message.kind), ("subject", message.subject)]
    if message.repeats:
        facts.append(("repeats", f"{message.repeats:,} since the last message"))
    facts += message.labels.items()
    return Text(
        headline=one_line(f"[{_state(message)}] {message.title or _name(message)}"),
        body=message.body.strip(),
        facts="\n".join(one_line(f"{name}: {value}") for name, value in facts if value),
    )


def digest(messages: Sequence[Message], *, shown: int = 10) -> Text:
    """Counts by severity and kind, the most severe first, with about `shown` examples in all."""
    groups: defaultdict[tuple[str, str], list[Message]] = defaultdict(list)
    for message in messages:
        groups[_state(message), message.kind].append(message)
    ranked = sorted(groups.items(), key=lambda item: (item[0][0], -len(item[1])))
    listed, unlisted = ranked[:_KINDS_SHOWN], ranked[_KINDS_SHOWN:]
    lines = []
    for (state, kind), group in listed:
        examples = group[: max(shown // len(listed), 1)]
        lines.append(f"[{state}] {fit(one_line(kind), 50)}: {len(group):,}")
        lines += [f"  • {fit(_example(message), 90)}" for message in examples]
        if len(group) > len(examples):
            lines.append(f"  … and {len(group) - len(examples):,} more")
    if unlisted:
        lines.append(f"… and {sum(len(group) for _, group in unlisted):,} of other kinds")

    resolved = sum(message.resolved for message in messages)
    counts = {"firing": len(messages) - resolved, "resolved": resolved}
    summary = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    worst = ranked[0][0][0]
    return Text(
        f"[{worst}] Alert digest: {summary}", "\n".join(lines), "`onebeat history` lists them all."
    )


def timestamp(message: Message) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(message.accepted_at))


def one_line(text: str) -> str:
    return " ".join(text.split())


def without_mentions(text: str) -> str:
    """`text`, with an invisible character inside each @name or <!channel>, so that none rings."""
    return _MENTION.sub("\\g<0>\u2060", text)


def length(text: str) -> int:
    """In UTF-16 units, the strictest way in which the chat services count."""
    return len(text.encode("utf-16-le")) // 2


def fit(text: str, limit: int, escape: Callable[[str], str] = str) -> str:
    """`text`, escaped and at most `limit` long. It is cut between characters, before escaping."""
    if length(whole := escape(text)) <= limit:
        return whole
    low, high = 0, min(len(text), limit)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if length(escape(text[:middle])) < limit else (low, middle - 1)
    return escape(text[:low]) + "…"


def _state(message: Message) -> str:
    """Sorts the most severe first, and resolves last."""
    return "RESOLVED" if message.resolved else message.severity


def _name(message: Message) -> str:
    return f"{message.kind} {message.subject}"


def _example(message: Message) -> str:
    return one_line(": ".join(filter(None, (message.subject, message.title))) or message.kind)
