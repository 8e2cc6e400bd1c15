"""How a message or a digest reads, in plain text. Each channel escapes and lays out the parts."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from alerts.message import Message
from onebeat import durations

LINK = r"https?://[^\s<>|*`\[\]]*[\w/=]"
_KINDS_SHOWN = 10
_ANSWERED = ("ACKNOWLEDGED", "RESOLVED")
_STATES = ("P0", "P1", "P2", "P3", *_ANSWERED)
_LEADS = {"reminder": "Reminder: ", "escalation": "Escalated: ", "update": "Update: "}
_MENTION = re.compile(r"(?<![\w/])@(?=\w)|<(?=[!@#])")


@dataclass(frozen=True, slots=True)
class Text:
    headline: str
    """One line, such as "[P1] api is down"."""
    body: str
    facts: str
    """The link, kind, subject, times, labels and the like, one a line."""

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
    state = _state(message)
    facts = [
        ("link", message.url),  # First, since a text that is too long loses its last facts.
        ("note", message.note),
        ("acknowledged by", message.by if state == "ACKNOWLEDGED" else ""),
        ("kind", message.kind),
        ("subject", message.subject),
        *_times(message),
        ("repeats", f"{message.repeats:,} since the last message" if message.repeats else ""),
        *message.labels.items(),
    ]
    return Text(
        headline=one_line(f"[{state}] {_lead(message)}{message.title or _name(message)}"),
        body="" if state in _ANSWERED else message.body.strip(),
        facts="\n".join(one_line(f"{name}: {value}") for name, value in facts if value),
    )


def digest(messages: Sequence[Message], *, shown: int = 10) -> Text:
    """Counts by severity and kind, the most severe first, with about `shown` examples in all."""
    groups: defaultdict[tuple[str, str], list[Message]] = defaultdict(list)
    for message in messages:
        groups[_state(message), message.kind].append(message)
    ranked = sorted(groups.items(), key=lambda item: (_STATES.index(item[0][0]), -len(item[1])))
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

    counts: Counter[str] = Counter()
    for (state, _), group in ranked:
        counts[state.lower() if state in _ANSWERED else "firing"] += len(group)
    summary = ", ".join(f"{count:,} {word}" for word, count in counts.items())
    worst = ranked[0][0][0]
    return Text(
        f"[{worst}] Alert digest: {summary}", "\n".join(lines), "`onebeat history` lists them all."
    )


def timestamp(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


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
    if message.resolved:
        return "RESOLVED"
    return "ACKNOWLEDGED" if message.event == "acknowledged" else message.severity


def _lead(message: Message) -> str:
    """What goes before the title, where a cut cannot remove it."""
    if _state(message) in _ANSWERED:
        return ""
    times = f"{message.count:,} times: " if message.count > 1 else ""
    return _LEADS.get(message.event, "") + times


def _times(message: Message) -> list[tuple[str, str]]:
    if message.started_at is None:
        return []
    times = [("started", time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(message.started_at)))]
    if message.resolved:
        times.append(("lasted", durations.spell(max(message.accepted_at - message.started_at, 0))))
    return times


def _name(message: Message) -> str:
    return f"{message.kind} {message.subject}"


def _example(message: Message) -> str:
    name = ": ".join(filter(None, (message.subject, message.title))) or message.kind
    return one_line(_lead(message) + name)
