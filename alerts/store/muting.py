"""What becomes of a waiting delivery that is muted when its turn comes."""

from collections import defaultdict
from collections.abc import Sequence

import sqlalchemy as sa

from alerts.policy import PendingDelivery
from alerts.silences import Silence
from alerts.store import admission, deliveries, resolution, silences


def cancel_silenced(
    db: sa.Connection, muted: Sequence[tuple[PendingDelivery, Silence]], now: float
) -> None:
    keys = [each.message.key for each, _ in muted]
    admission.lock_windows(db, keys)
    by_silence = defaultdict(list)
    for each, silence in muted:
        by_silence[silence].append(each.id)
    cancelled = set()
    for silence, ids in by_silence.items():
        why = f"silenced by {silence.id}: {silence.reason}"
        cancelled.update(deliveries.cancel(db, ids, why, now))
    if held := [(each.message, by.id, 0) for each, by in muted if each.id in cancelled]:
        silences.note_held(db, held, now)
    resolution.free_unheard(db, keys, now)
