"""A process that raises its share of the plan's alerts, and goes on where a kill left it."""

import logging
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.faults import journal, plan
from tests.faults.history import ACK, RESOLVE

_THREADS = 4


def through_onebeat():
    import alerts

    def send(batch):
        many = (alerts.Alert(plan.LOAD, s, t, "", sev, plan.WINDOW) for t, s, sev in batch)
        return [outcome.status for outcome in alerts.send_many(many)]

    return send


def through_recipe():
    from benchmarks import recipe

    def send_one(title, subject, severity):
        try:
            recipe.send.delay(plan.LOAD, subject, title, int(plan.WINDOW), severity)
        except Exception:
            return "failed"
        return "queued"

    return lambda batch: [send_one(*each) for each in batch]


def make_calls(name: str, calls: list[plan.Call], start: float) -> None:
    """This caller's part of `calls`, each noted in a journal of its kind."""
    import alerts

    paths = {kind: Path(f"{name}.{kind}.journal") for kind in {call.kind for call in calls}}
    begun = {title for path in paths.values() for title, *_ in journal.read(path)}

    def make(number: int) -> None:
        at, caller, kind, subject, severity = calls[number]
        if caller != name or (title := f"{name}/{number}") in begun:
            return
        time.sleep(max(start + at - time.time(), 0))
        journal.note(paths[kind], title, subject, severity, time.time())
        if severity == RESOLVE:
            outcome = alerts.resolve(kind, subject)
        elif severity == ACK:
            outcome = alerts.ack(kind, subject, by=name)
        else:
            labels = {"group": subject.partition("/")[0]}
            outcome = alerts.send(kind, subject, title, window=plan.LONG_WINDOW, labels=labels)
        journal.note(paths[kind], title, time.time(), outcome.status)

    with ThreadPoolExecutor(_THREADS) as threads:
        list(threads.map(make, range(len(calls))))


def main(system: str, name: str, seed: int, seconds: int) -> None:
    logging.basicConfig(format="[%(asctime)s] %(message)s")
    send = through_onebeat() if system == "onebeat" else through_recipe()
    path, start_file = Path(f"{name}.{plan.LOAD}.journal"), Path("../start")
    begun = {title for title, *_ in journal.read(path)}
    size = 8 if name == plan.CALLERS[-1] else 1
    print("caller ready.")
    while not start_file.exists():
        time.sleep(0.02)
    start = float(start_file.read_text())

    def raise_batch(first: int) -> None:
        batch = [
            (title, *plan.alert(seed, name, number))
            for number in range(first, first + size)
            if (title := f"{name}/{number}") not in begun
        ]
        time.sleep(max(start + first / plan.RAISES_A_SECOND - time.time(), 0))
        for each in batch:
            journal.note(path, *each, time.time())
        statuses, ended = send(batch), time.time()
        for (title, *_), status in zip(batch, statuses, strict=True):
            journal.note(path, title, ended, status)

    with ThreadPoolExecutor(_THREADS) as threads:
        batches = threads.map(raise_batch, range(0, seconds * plan.RAISES_A_SECOND, size))
        if system == "onebeat":
            make_calls(name, plan.calls(seed, seconds), start)
        list(batches)
    print("caller done.")
    time.sleep(3600)  # As a web process would, it lives on.


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
