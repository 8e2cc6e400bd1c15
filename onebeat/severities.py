"""The four severities. P0 is the most severe."""

LEVELS = {"P3": 0, "P2": 1, "P1": 2, "P0": 3}
NAMES = {level: name for name, level in LEVELS.items()}


def read(value: object) -> str:
    """The severity that `value` names, in any case."""
    name = str(value).strip().upper()
    if name not in LEVELS:
        raise ValueError(f"{value!r:.60} is not a severity; write P0, P1, P2 or P3")
    return name
