"""One fault run from start to verdict."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tests.faults import alert_checker, job_checker, plan
from tests.faults.history import Copy, Fault, FaultLog, Raise, Run
from tests.faults.stage import Stage
from tests.rig import wait_for

SYSTEMS = ("onebeat", "recipe")
_LEASE_ENDS = 14  # Only after this long does a killed sender's work come back.
_LONGEST_DRAIN = 120


@dataclass
class History:
    began: float
    ended: float
    faults: list[Fault]
    raises: dict[str, list[Raise]]
    copies: dict[str, list[Copy]]
    runs: list[Run]

    def alerts(self, system: str = "onebeat") -> alert_checker.Verdict:
        log = FaultLog(self.faults)
        return alert_checker.check(self.raises[system], self.copies[system], log, plan.WINDOW)

    def jobs(self) -> dict[str, job_checker.Verdict]:
        verdicts, log, span = {}, FaultLog(self.faults), (self.began, self.ended)
        for period in plan.PERIODS:
            safe, unsafe = f"safe-{period}", f"unsafe-{period}"
            verdicts[safe] = job_checker.check_safe(safe, self._runs_of(safe), period, log, *span)
            verdicts[unsafe] = job_checker.check_unsafe(self._runs_of(unsafe), period, *span)
        return verdicts

    def violations(self) -> dict[str, list]:
        """Onebeat's broken promises, by name."""
        found = self.alerts().violations
        for job, verdict in self.jobs().items():
            found |= {f"{job} {name}": cases for name, cases in verdict.violations.items()}
        return found

    def _runs_of(self, job: str) -> list[Run]:
        return [run for run in self.runs if run.job == job]


def run(
    folder: Path, postgres_url: str | None, seed: int, seconds: int, with_faults: bool = True
) -> History:
    with Stage(folder, postgres_url) as stage:
        stage.start(seed, seconds)
        began = time.time()
        (folder / "starting").write_text(str(began))
        (folder / "starting").rename(folder / "start")
        faults = _inflict(stage, plan.faults(seed, seconds) if with_faults else {}, began)

        callers = [process for name in plan.CALLERS for process in stage.processes[name]]
        wait_for(
            lambda: all("caller done." in each.output() or not each.alive for each in callers),
            seconds + _LONGEST_DRAIN,
            "the callers to finish",
        )
        quiet_at = max([time.time() + 1, *(f.began + _LEASE_ENDS for f in faults)])
        deadline = time.time() + _LONGEST_DRAIN
        while True:
            time.sleep(max(quiet_at - time.time(), 2))
            # A run that is late may still be about to start.
            ended = time.time() - job_checker.STRETCH
            raises = {system: stage.raises(system) for system in SYSTEMS}
            copies = {system: stage.copies(system) for system in SYSTEMS}
            history = History(began, ended, faults, raises, copies, stage.runs())
            verdict = history.alerts()
            arriving = any(c.arrived > time.time() - 2 for each in copies.values() for c in each)
            if not (verdict.lost or verdict.uncovered or arriving) or time.time() > deadline:
                break
        dead = [each.log for group in stage.processes.values() for each in group if not each.alive]
        # A stock worker can die with its Redis, and that is no fault of Onebeat's.
        dead = [log for log in dead if log.parent.name != "recipe"]
        assert not dead, f"These processes ended of themselves: {dead}"
        return history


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
