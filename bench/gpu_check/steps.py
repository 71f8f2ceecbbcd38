"""The steps of the check, their verdicts, and the report that holds them."""

import json
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

PASSED, FAILED, SKIPPED, UNFINISHED = "passed", "FAILED", "skipped", "UNFINISHED"


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


class OutOfTime(Exception):
    pass


@dataclass
class Outcome:
    verdict: str = UNFINISHED
    detail: str = ""
    seconds: float = 0
    # What a step of many parts has done, so that it need not be done again.
    progress: dict[str, Any] = field(default_factory=dict)
    # For the report's tables: the title, the row, the column and the text.
    cells: list[list[str]] = field(default_factory=list)


@dataclass
class Step:
    name: str
    body: Callable[[Outcome], str]  # Gives the detail of a pass.
    models: Sequence[tuple[str, str]] = ()
    keeps_progress: bool = False  # Then it is asked again even if it has passed.


def markdown_table(rows: list[list[str]]) -> list[str]:
    rows = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return [
        "| " + " | ".join(" ".join(cell.split()).replace("|", "/") for cell in row) + " |" for row in rows
    ]


class Report:
    """Three files: the report, its data and the log. They are written after every step. Thread-safe."""

    def __init__(self, path: Path, title: str, build: str, resumes: bool) -> None:
        self.path, self.title, self.build = path, title, build
        self.outcomes: dict[str, Outcome] = {}
        self.lock = threading.RLock()
        self.start = time.monotonic()
        data = path.with_suffix(".json")
        if resumes and data.exists():
            saved = json.loads(data.read_text())
            if saved["build"] != build:
                raise SystemExit(
                    f"{data} is from another build or mode of the check, so it cannot be resumed"
                )
            self.outcomes = {name: Outcome(**outcome) for name, outcome in saved["steps"].items()}
        else:
            path.with_suffix(".log").write_text("")

    def log(self, heading: str, text: str) -> None:
        with self.lock, self.path.with_suffix(".log").open("a") as file:
            file.write(f"\n===== [{time.monotonic() - self.start:.1f} s] {heading}\n{text}")

    def plan(self, steps: list[Step]) -> list[Step]:
        """Gives those that have still to run. Until they have, the report shows them as unfinished."""
        left = []
        for step in steps:
            outcome = self.outcomes.setdefault(step.name, Outcome())
            if outcome.verdict != PASSED or step.keeps_progress:
                outcome.verdict, outcome.detail, outcome.cells = UNFINISHED, "", []
                left.append(step)
        return left

    def run(self, step: Step) -> bool:
        threading.current_thread().name = step.name  # The log names a process by it.
        # The body gets a copy, which no other thread reads.
        outcome = Outcome(progress=dict(self.outcomes.get(step.name, Outcome()).progress))
        start = time.monotonic()
        try:
            outcome.verdict, outcome.detail = PASSED, step.body(outcome)
        except Skipped as reason:
            outcome.verdict, outcome.detail = SKIPPED, str(reason)
        except OutOfTime:
            outcome.detail = "the check was stopped; --resume goes on"
        except Failed as problem:
            outcome.verdict, outcome.detail = FAILED, str(problem)
        except Exception as problem:
            outcome.verdict, outcome.detail = FAILED, repr(problem)
            self.log(step.name, traceback.format_exc())
        outcome.seconds = time.monotonic() - start
        with self.lock:
            self.outcomes[step.name] = outcome
            self.write()
            print(
                f"[{time.monotonic() - self.start:.0f} s] {step.name}: {outcome.verdict}:",
                outcome.detail[:400],
                flush=True,
            )
        return outcome.verdict == PASSED

    def problem(self) -> str:
        """Why the check has not passed. Finding a device or its bandwidth is no work."""
        verdicts = [outcome.verdict for outcome in self.outcomes.values()]
        if FAILED in verdicts or UNFINISHED in verdicts:
            return f"{verdicts.count(FAILED)} steps failed and {verdicts.count(UNFINISHED)} did not finish"
        worked = [name for name, outcome in self.outcomes.items() if outcome.verdict == PASSED]
        return "nothing ran" if all(name.endswith(("device", "bandwidth")) for name in worked) else ""

    def summary(self) -> str:
        return f"The check did not pass: {self.problem()}." if self.problem() else "The check passed."

    def tables(self) -> list[str]:
        cells = [cell for outcome in self.outcomes.values() for cell in outcome.cells]
        lines = []
        for title in dict.fromkeys(cell[0] for cell in cells):
            texts = {(row, column): text for table, row, column, text in cells if table == title}
            rows, columns = (list(dict.fromkeys(key[axis] for key in texts)) for axis in (0, 1))
            body = [[row, *(texts.get((row, column), "") for column in columns)] for row in rows]
            lines += ["", f"## {title}", "", *markdown_table([["", *columns], *body])]
        return lines

    def write(self) -> None:
        rows = [[name, one.verdict, one.detail, f"{one.seconds:.0f}"] for name, one in self.outcomes.items()]
        steps = markdown_table([["Step", "Verdict", "Result", "Seconds"], *rows])
        lines = [f"# {self.title}", "", self.summary(), *self.tables(), "", "## Steps", "", *steps]
        self.path.write_text("\n".join(lines) + "\n")
        data = {"build": self.build, "steps": {name: asdict(one) for name, one in self.outcomes.items()}}
        self.path.with_suffix(".json").write_text(json.dumps(data, indent=1))
