"""One run of the schedulers through their faults, from start to verdicts."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tests.faults import job_checker, journal
from tests.faults.history import Fault, FaultLog, Run
from tests.faults.schedulers import checker, plan
from tests.faults.schedulers.editor import RECURRING, Editor
from tests.faults.schedulers.stage import Stage

_SHORTEST_DRAIN, _LONGEST_DRAIN = 3, 60


@dataclass
class Result:
    faults: list[Fault]
    plain: dict[str, dict[str, checker.Verdict]]
    """By system, then job."""
    windows: dict[str, job_checker.Verdict]
    revived: dict[str, int]
    stored: dict[str, checker.Verdict] = field(default_factory=dict)
    """Of the entries that were edited meanwhile. Only Onebeat has them."""

    def violations(self) -> dict[str, list]:
        """Onebeat's broken promises, by name."""
        verdicts = self.plain[plan.ONEBEAT] | self.windows | self.stored
        found = {
            f"{j} {n}": cases for j, v in verdicts.items() for n, cases in v.violations.items()
        }
        died = self.revived.get(plan.ONEBEAT)
        return found | ({"processes that ended of themselves": [died]} if died else {})


def run(folder: Path, postgres_url: str, seed: int, seconds: int, systems=plan.SYSTEMS) -> Result:
    with Stage(folder, postgres_url, systems) as stage:
        stage.start()
        stage.sites[plan.ONEBEAT].activate()
        # From a multiple of the shortest period, so that the plan can aim at due times.
        began = math.ceil((time.time() + 1) / plan.PERIODS[0]) * plan.PERIODS[0]

        def in_turn(target: str) -> None:
            for at, what, lasts in planned[target]:
                time.sleep(max(began + at - time.time(), 0))
                stage.inflict(target, what, lasts)

        planned = plan.faults(seed, seconds)
        with Editor() as editor, ThreadPoolExecutor(len(planned)) as threads:
            futures = [threads.submit(in_turn, target) for target in planned]
            while time.time() < began + seconds or not all(each.done() for each in futures):
                stage.supervise(), time.sleep(0.5)
            for future in futures:
                future.result()
        ended = time.time()
        # The others get as long to catch up as Onebeat can need, where they run at all.
        time.sleep(_SHORTEST_DRAIN if systems == (plan.ONEBEAT,) else 25)
        while (result := _judge(stage, editor, began, ended)).violations():
            if time.time() > ended + _LONGEST_DRAIN:
                break
            stage.supervise(), time.sleep(1)
        return result


def _judge(stage: Stage, editor: Editor, began: float, ended: float) -> Result:
    faults = sorted(stage.faults, key=lambda fault: fault.began)
    log, span = FaultLog(faults), (began, ended)
    notices = [
        checker.Notice(
            request.json["data"]["subject"].partition(".")[0],
            request.json["data"]["kind"],
            request.json["type"] == "alert.firing",
            request.time,
        )
        for request in stage.channel.accepted
        if request.json["data"]["kind"].startswith("onebeat_job")
    ]
    result = Result(faults, {}, {}, dict(stage.revived))
    for system, site in stage.sites.items():
        notes = journal.read(site.folder / "jobs.journal")
        starts = [(id, Run(*[*facts, None][:6])) for _, id, *facts in notes]
        publishes = list(journal.read(site.folder / "published.journal"))
        failures = list(journal.read(site.folder / "failures.journal"))
        is_ours, result.plain[system] = system == plan.ONEBEAT, {}
        plain = [f"{kind}-{period}" for period in plan.PERIODS for kind in plan.PLAIN_KINDS]
        for job in plain + [RECURRING] * is_ours:
            result.plain[system][job] = checker.check(
                job,
                {id: at for _, of, id, at in reversed(publishes) if of == job},
                [(id, run) for id, run in starts if run.job == job],
                {due: at for _, of, due, at in failures if of == job},
                notices if is_ours else [],
                *(log, span),
                aligned=is_ours,
            )
        if is_ours:
            result.stored[RECURRING] = result.plain[system].pop(RECURRING)
            result.stored["one-offs"] = editor.check([run for _, run in starts], log)
        for period in plan.PERIODS:
            if is_ours:
                safe, unsafe = f"safe-{period}", f"unsafe-{period}"
                of = {job: [run for _, run in starts if run.job == job] for job in (safe, unsafe)}
                result.windows[safe] = job_checker.check_safe(safe, of[safe], period, log, *span)
                # During a rename, no live worker may have the task that the live beat publishes.
                result.windows[safe].missed = [
                    (job, due)
                    for job, due in result.windows[safe].missed
                    if not any(
                        start < due + period and due < end for start, end in stage.task_renames
                    )
                ]
                result.windows[unsafe] = job_checker.check_unsafe(of[unsafe], period, *span, log)
    return result
