"""One fault run from start to verdict."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from tests.faults import alert_checker, ending_checker, job_checker, outsiders, plan
from tests.faults.history import ACK, Copy, Fault, FaultLog, Raise, Run, Silence
from tests.faults.stage import Stage
from tests.rig import wait_for

_LEASE_ENDS = 14  # Only after this long does a killed sender's work come back.
_LONGEST_DRAIN = 120


@dataclass
class History:
    began: float
    ended: float
    faults: list[Fault]
    raises: dict[str, list[Raise]]
    """By kind."""
    copies: dict[tuple[str, str], list[Copy]]
    """By channel and kind."""
    silences: list[Silence]
    runs: list[Run]

    def alerts(self, channel: str = "ops", kind: str = plan.LOAD) -> alert_checker.Verdict:
        """The verdict on one kind in one channel."""
        raises, copies, log = self.raises[kind], self.copies[channel, kind], FaultLog(self.faults)
        if kind == plan.STATE:
            return ending_checker.check_resolves(raises, copies, log)
        if kind == plan.QUIET:
            return ending_checker.check_silences(raises, copies, self.silences, log)
        if channel == "pager":
            return ending_checker.check_escalations(raises, copies, log, plan.ESCALATE_AFTER)
        raises = [each for each in raises if each.severity != ACK]
        window = plan.WINDOW if kind == plan.LOAD else plan.LONG_WINDOW
        return alert_checker.check(raises, copies, log, window)

    def all_alerts(self) -> dict[str, alert_checker.Verdict]:
        pairs = [*product((plan.LOAD, plan.STATE, plan.QUIET, plan.TASK), plan.CHANNELS)]
        pairs += [(plan.PAGE, "ops"), (plan.PAGE, "pager")]
        return {f"{kind} to {channel}": self.alerts(channel, kind) for kind, channel in pairs}

    def jobs(self) -> dict[str, job_checker.Verdict]:
        verdicts, log, span = {}, FaultLog(self.faults), (self.began, self.ended)
        for period in plan.PERIODS:
            safe, unsafe = f"safe-{period}", f"unsafe-{period}"
            verdicts[safe] = job_checker.check_safe(safe, self._runs_of(safe), period, log, *span)
            verdicts[unsafe] = job_checker.check_unsafe(self._runs_of(unsafe), period, *span, log)
        return verdicts

    def violations(self) -> dict[str, list]:
        """Onebeat's broken promises, by name."""
        return {
            f"{what}: {name}": cases
            for what, verdict in (self.all_alerts() | self.jobs()).items()
            for name, cases in verdict.violations.items()
        }

    def _runs_of(self, job: str) -> list[Run]:
        return [run for run in self.runs if run.job == job]


def run(
    folder: Path, postgres_url: str | None, seed: int, seconds: int, with_faults: bool = True
) -> History:
    with Stage(folder, postgres_url, "onebeat") as stage:
        stage.start(seed, seconds)
        # The first group is silenced throughout, however slowly the callers begin.
        silences = [outsiders.add_silence(stage.site, 0, seconds + _LONGEST_DRAIN)]
        began = _begin(folder)
        with ThreadPoolExecutor(2) as threads:
            published = threads.submit(outsiders.publish_tasks, stage.redis.url, began, seconds)
            later = threads.submit(outsiders.add_later_silences, stage.site, began, seconds)
            faults = _inflict(stage, plan.faults(seed, seconds) if with_faults else {}, began)
        silences += later.result()
        _wait_for_callers(stage, seconds)
        quiet_at = max([time.time() + 1, *(f.began + _LEASE_ENDS for f in faults)])
        deadline = time.time() + _LONGEST_DRAIN
        while True:
            time.sleep(max(quiet_at - time.time(), 2))
            # A run that is late may still be about to start.
            ended = time.time() - job_checker.STRETCH
            raises = {kind: stage.raises(kind) for kind in plan.KINDS}
            raises[plan.TASK] = stage.dispatched(published.result())
            copies = stage.copies()
            history = History(began, ended, faults, raises, copies, silences, stage.runs())
            arrivals = (
                each[-1].arrived for (_, kind), each in copies.items() if kind in plan.KINDS
            )
            arriving = max(arrivals, default=0) > time.time() - 2
            owed = any(v.lost or v.uncovered or v.untrue for v in history.all_alerts().values())
            if not (owed or arriving) or time.time() > deadline:
                break
        (folder / "history.pickle").write_bytes(pickle.dumps(history))
        dead = [each.log for each in stage.processes.values() if not each.alive]
        assert not dead, f"These processes ended of themselves: {dead}"
        return history


def run_recipe(folder: Path, seed: int, seconds: int) -> alert_checker.Verdict:
    """The plain recipe under the same main load and faults. It has no ledger and no beat."""
    with Stage(folder, None, "recipe") as stage:
        stage.start(seed, seconds)
        planned = plan.faults(seed, seconds)
        targets = "redis", "channel", *stage.processes
        faults = _inflict(stage, {name: planned[name] for name in targets}, _begin(folder))
        _wait_for_callers(stage, seconds)
        # A stock worker can die with its Redis, and would leave the queue as it is.
        for worker in (stage.processes[name] for name in plan.WORKERS):
            if not worker.alive:
                worker.start()
        wait_for(lambda: not stage.redis.client.exists("celery"), _LONGEST_DRAIN, "the queue")
        time.sleep(2)
        raises, copies = stage.raises(plan.LOAD), stage.copies()["ops", plan.LOAD]
        return alert_checker.check(raises, copies, FaultLog(faults), plan.WINDOW)


def _begin(folder: Path) -> float:
    """Tell the callers when the run began."""
    (folder / "starting").write_text(str(began := time.time()))
    (folder / "starting").rename(folder / "start")
    return began


def _wait_for_callers(stage: Stage, seconds: int) -> None:
    callers = [stage.processes[name] for name in plan.CALLERS]
    wait_for(
        lambda: all("caller done." in each.output() or not each.alive for each in callers),
        seconds + _LONGEST_DRAIN,
        "the callers to finish",
    )


def _inflict(stage: Stage, planned: dict[str, list[plan.Planned]], began: float) -> list[Fault]:
    def in_turn(target: str) -> list[Fault]:
        done = []
        for at, what, lasts in planned[target]:
            time.sleep(max(began + at - time.time(), 0))
            done.append(stage.inflict(target, what, lasts))
        return done

    with ThreadPoolExecutor(len(planned) or 1) as threads:
        faults = [fault for done in threads.map(in_turn, planned) for fault in done]
    return sorted(faults, key=lambda fault: fault.began)
