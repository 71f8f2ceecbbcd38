"""Tries every value of every tuning parameter on a few layers of each shape, and names the best settings."""

import re
import statistics
from collections.abc import Callable
from functools import partial

import models
from comparisons import PROMPT_TOKENS, Comparisons
from devices import BACKENDS
from machine import Machine
from models import Models, title_of
from speeds import Work
from steps import Failed, Outcome, Step

WORKS = [
    Work(models.CUT_LLAMA, 2048, 256),
    Work(models.CUT_LLAMA, 0, 128, depth=256, sequences=32),
    Work(models.CUT_QWEN, 512, 256, depth=4096),
    Work(models.CUT_EXPERTS, 512, 256),
    Work(models.CUT_DELTA, 512, 256),
]
DECLARATION = re.compile(r"^tuning: (\S+) may be (.+)", re.MULTILINE)
USUAL_RUNS = 3
LEAST_NOISE = 0.02

# The rates of one run by their titles, and the values of each parameter that it met, the usual one first.
Run = tuple[dict[str, float], dict[str, list[str]]]


class Sweep:
    def __init__(self, measure: Callable[[Work, str], Run], table: str, outcome: Outcome) -> None:
        """`measure` takes a value of APRHOST_TUNING."""
        self.measure, self.table, self.outcome = measure, table, outcome
        self.usual: dict[str, float] = {}
        self.noise: dict[str, float] = {}
        self.values: dict[str, list[str]] = {}
        self.users: dict[str, list[Work]] = {}
        self.faults: list[str] = []
        self.usual_count = USUAL_RUNS

    def run(self, work: Work, setting: str, number: int = 0) -> Run:
        key = f"{work.title()}, {setting}, {number}"
        if key not in self.outcome.progress:
            self.outcome.progress[key] = self.measure(work, setting)
        rates, values = self.outcome.progress[key]
        return rates, values

    def measure_usual(self, work: Work, count: int) -> None:
        runs = [self.run(work, "", number) for number in range(count)]
        for title in runs[0][0]:
            rates = [run[0][title] for run in runs]
            self.usual[title] = statistics.median(rates)
            self.noise[title] = max(LEAST_NOISE, max(rates) / min(rates) - 1)
            text = f"{self.usual[title]:,.0f} ± {self.noise[title]:.0%}"
            self.outcome.cells.append([self.table, "usual", title, text])

    def changes(self, setting: str, works: list[Work], number: int = 0) -> dict[str, float]:
        """Those beyond their noise, as shares of the usual rates. There are none if any rate is worse."""
        try:
            runs = [self.run(work, setting, number)[0] for work in works]
        except Failed as problem:
            self.faults.append(f"{setting}: {problem}")
            return {}
        changes = {title: rate / self.usual[title] - 1 for rates in runs for title, rate in rates.items()}
        row = setting + (", again" if number else "")
        self.outcome.cells += [[self.table, row, title, f"{share:+.1%}"] for title, share in changes.items()]
        beyond = {title: share for title, share in changes.items() if abs(share) > self.noise[title]}
        return beyond if all(share > 0 for share in beyond.values()) else {}

    def best_of(self, name: str) -> tuple[float, str]:
        """The sum of its gains, which is 0 if no value wins, and the setting."""
        works, settings = self.users[name], [f"{name}={value}" for value in self.values[name][1:]]
        tries = {setting: self.changes(setting, works) for setting in settings}
        winner = max(tries, key=lambda setting: sum(tries[setting].values()), default="")
        if not tries.get(winner):
            return 0, ""
        # The best of many tries may have been lucky, or the machine may have become faster.
        self.usual_count += 1
        for work in works:
            self.measure_usual(work, self.usual_count)
        again = self.changes(winner, works, 1)
        return sum(again[title] for title in again.keys() & tries[winner].keys()), winner

    def best(self, works: list[Work]) -> str:
        """Empty if the usual values are as good as any."""
        for work in works:
            self.measure_usual(work, self.usual_count)
            for name, values in self.run(work, "")[1].items():
                self.values[name] = values
                self.users.setdefault(name, []).append(work)
        winners = [setting for gain, setting in sorted(map(self.best_of, self.values), reverse=True) if gain]
        # They may not go together.
        while len(winners) > 1 and not self.changes(",".join(winners), works):
            winners.pop()
        return ",".join(winners)


def measure(machine: Machine, files: Models, backend: str, work: Work, setting: str) -> Run:
    ended = work.run(machine, files, backend, {"APRHOST_TUNING": setting})
    rates = {
        f"{title_of(work.model)}: {work.measures()[key]}": rate for key, rate in work.rates(ended).items()
    }
    return rates, {name: re.findall(r"\d+", values) for name, values in DECLARATION.findall(ended.output)}


def sweep(comparisons: Comparisons, backend: str, outcome: Outcome) -> str:
    one = Sweep(
        partial(measure, comparisons.machine, comparisons.files, backend), f"Tuning of {backend}", outcome
    )
    best = one.best(WORKS)
    detail = (
        f"the best is APRHOST_TUNING={best}" if best else "no setting beats the usual ones beyond the noise"
    )
    if one.faults:
        raise Failed("; ".join([*one.faults, detail]))
    for model in PROMPT_TOKENS.keys() & {work.model for work in WORKS} if best else ():
        try:
            comparisons.compare(backend, model, {"APRHOST_TUNING": best})
        except Failed as problem:
            raise Failed(f"{detail}, but with it {title_of(model)} is wrong: {problem}") from None
    return f"{len(one.values)} parameters; {detail}"


def sweep_steps(comparisons: Comparisons) -> list[Step]:
    swept = [work.model for work in WORKS]
    return [Step(f"{backend} sweep", partial(sweep, comparisons, backend), swept) for backend in BACKENDS]
