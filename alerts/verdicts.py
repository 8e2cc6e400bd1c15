"""A store's answers for a batch of alerts, and what Redis and this process keep of them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from alerts.alert import P0, Outcome
from alerts.policy import Claim, Draft, Window
from onebeat.claims import Claims, Hold
from onebeat.redis_client import Command, Redis


class Verdict(NamedTuple):
    outcome: Outcome
    window: Window | None = None
    """The open window, to hold repeats against."""


def confirmations(
    redis: Redis,
    drafts: Sequence[Draft],
    verdicts: Mapping[str, Verdict],
    owner: str,
    asked_at: float,
) -> list[Command]:
    """The commands that hold repeats against the open windows, and give back the other leases."""
    own, keys = Claims(redis, "alert"), [draft.key for draft in drafts if draft.level != P0]
    holds = [Hold(*window[:4]) for key in keys if (window := verdicts[key].window)]
    unopened = [key for key in keys if not verdicts[key].window]
    commands = [own.confirmation(holds, owner, asked_at)] if holds else []
    return commands + ([own.releasing(unopened, owner)] if unopened else [])


def worth_remembering(drafts: Sequence[Draft], verdicts: Mapping[str, Verdict]) -> Iterator[Window]:
    """The windows of the alerts that were sent, or that had already failed open."""
    for draft in drafts:
        outcome, window = verdicts[draft.key]
        if window and (outcome.status == "accepted" or draft.claim is Claim.UNANSWERED):
            yield window
