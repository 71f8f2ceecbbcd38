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

    def run(self, work: Work, setting: str, number: int = 0) -> Run:
        key = f"{work.title()}, {setting}, {number}"
        if key not in self.outcome.progress:
            self.outcome.progress[key] = self.measure(work, setting)
        rates, values = self.outcome.progress[key]
        return rates, values

    def measure_usual(self, work: Work) -> None:
        runs = [self.run(work, "", number) for number in range(USUAL_RUNS)]
        for title in runs[0][0]:
            rates = [run[0][title] for run in runs]
            self.usual[title] = statistics.median(rates)
            self.noise[title] = max(LEAST_NOISE, max(rates) / min(rates) - 1)
            self.outcome.cells.append(
                [self.table, "usual", title, f"{self.usual[title]:,.0f} ± {self.noise[title]:.0%}"]
            )
        for name, values in runs[0][1].items():
            self.values[name] = values
            self.users.setdefault(name, []).append(work)

    def gain(self, setting: str, works: list[Work], number: int = 0) -> float:
        """The mean ratio to the usual rates. 0 unless one is better beyond its noise, and none is worse."""
        try:
            rates = {
                title: rate for work in works for title, rate in self.run(work, setting, number)[0].items()
            }
        except Failed as problem:
            self.faults.append(f"{setting}: {problem}")
            return 0
        changes = {title: rate / self.usual[title] - 1 for title, rate in rates.items()}
        row = setting + (", again" if number else "")
        self.outcome.cells += [
            [self.table, row, title, f"{change:+.1%}"] for title, change in changes.items()
        ]
        beyond = [change for title, change in changes.items() if abs(change) > self.noise[title]]
        return (
            statistics.geometric_mean(1 + change for change in changes.values())
            if beyond and min(beyond) > 0
            else 0
        )

    def best(self, works: list[Work]) -> str:
        """Empty if the usual values are as good as any."""
        for work in works:
            self.measure_usual(work)
        winners = {}
        for name, values in self.values.items():
            gains = {
                f"{name}={value}": self.gain(f"{name}={value}", self.users[name]) for value in values[1:]
            }
            if any(gains.values()):
                winner = max(gains, key=gains.__getitem__)
                winners[winner] = gains[winner]
        # The best of many tries may have been lucky, and winners may not go together.
        ranked = sorted(winners, key=winners.__getitem__, reverse=True)
        settings = (",".join(ranked[:count]) for count in range(len(ranked), 0, -1))
        return next((setting for setting in settings if self.gain(setting, works, 1)), "")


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
