"""The comparison's results as a Markdown table and a chart."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from contestants import MeasurementError

RECORD_NAME = "rounds.json"
WORK = "Work, in tokens/s"
COLUMNS = (
    WORK,
    "Threads",
    "aprhost",
    "Over 1 thread",
    "Best peer",
    "Ratio (range)",
    "Of bandwidth",
    "Other peers",
)


@dataclass
class Result:
    title: str
    is_start: bool
    programs: list[str]  # The peers that took part.
    threads: int = 0  # If it is a row of the table by threads.
    step_bytes: float = 0  # What a token reads, where memory is the ceiling.
    skipped: str = ""  # Why there are no rounds.
    # By peer and setting, the best rate in the short trials, or zero if it failed.
    trials: dict[str, dict[str, float]] = field(default_factory=dict)
    ours: list[float] = field(default_factory=list)  # A rate for each round.
    peers: dict[str, list[float]] = field(default_factory=dict)  # One that dropped out has only the first.
    bandwidths: list[float] = field(default_factory=list)  # For each round.
    # By the name of a peer with its setting: "failed" or "killed".
    trial_failures: dict[str, str] = field(default_factory=dict)
    round_failures: dict[str, str] = field(default_factory=dict)

    def withdraw(self, program: str, outcome: str) -> None:
        """Takes out the peer's best setting, and the rounds that were measured against it."""
        setting = self.setting(program)
        self.round_failures[self.name(program, setting)] = outcome
        self.trials[program][setting] = 0
        self.ours, self.peers, self.bandwidths = [], {}, []

    def setting(self, program: str) -> str:
        return max(self.trials[program], key=self.trials[program].__getitem__)

    def name(self, program: str, setting: str) -> str:
        return f"{program} {setting}".strip()

    @property
    def bandwidth_share(self) -> str:
        shares = [
            rate * self.step_bytes / most for rate, most in zip(self.ours, self.bandwidths, strict=False)
        ]
        return f"{statistics.median(shares):.0%}" if shares else ""

    @property
    def best_peer(self) -> str | None:
        finishers = [program for program, rates in self.peers.items() if len(rates) == len(self.ours)]
        return max(finishers, key=lambda program: statistics.median(self.peers[program]), default=None)

    @property
    def ratios(self) -> list[float]:
        if self.best_peer is None:
            return []
        return [ours / theirs for ours, theirs in zip(self.ours, self.peers[self.best_peer], strict=True)]

    def figure(self, rates: list[float]) -> str:
        rate = statistics.median(rates)
        return "failed" if rate == 0 else f"{1 / rate:.2f} s" if self.is_start else f"{rate:.1f}"

    def other_peers(self) -> str:
        others = [f"{name}: {outcome} in a round" for name, outcome in self.round_failures.items()]
        for program in self.programs:
            setting, rates = self.setting(program), self.peers.get(program)
            name = self.name(program, setting)
            if program != self.best_peer and name not in self.round_failures:
                figure = self.trial_failures.get(name) or self.figure(
                    rates or [self.trials[program][setting]]
                )
                others.append(f"{name}: {figure}{'' if rates else ' in its trial'}")
        return "; ".join(others)

    def cells(self) -> dict[str, str]:
        """By column. Those without content may be missing."""
        if self.skipped:
            return {WORK: self.title, "aprhost": f"skipped: {self.skipped}"}
        cells = {
            WORK: self.title,
            "aprhost": self.figure(self.ours),
            "Of bandwidth": self.bandwidth_share,
            "Other peers": self.other_peers(),
        }
        if (best := self.best_peer) is not None:
            ratios = self.ratios
            cells["Best peer"] = f"{self.figure(self.peers[best])} ({self.name(best, self.setting(best))})"
            cells["Ratio (range)"] = (
                f"**{statistics.median(ratios):.2f}×** ({min(ratios):.2f} to {max(ratios):.2f})"
            )
        return cells


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def speed_table(results: list[Result]) -> str:
    """It has only the columns that some row fills."""
    alone = {result.title: statistics.median(result.ours) for result in results if result.threads == 1}
    rows = [result.cells() for result in results]
    for result, row in zip(results, rows, strict=True):
        if result.threads:
            row["Threads"] = str(result.threads)
        if result.title in alone:
            row["Over 1 thread"] = f"{statistics.median(result.ours) / alone[result.title]:.1f}×"
    header = [column for column in COLUMNS if any(row.get(column) for row in rows)]
    return table(header, [[row.get(column, "") for column in header] for row in rows])


def memory_table(memory: dict[str, list[int]]) -> str:
    rows = [[name, f"{size / 1e6:.0f}", f"{peak / 1e6:.0f}"] for name, (size, peak) in memory.items()]
    return table(["Model", "File, MB", "Peak resident, with the KV cache"], rows)


@dataclass
class Record:
    """All that has been measured on one machine."""

    machine: str
    results: dict[str, Result] = field(default_factory=dict)
    memory: dict[str, list[int]] = field(default_factory=dict)  # The file's bytes, and the peak.

    @staticmethod
    def load(folder: Path, machine: str) -> "Record":
        if not (folder / RECORD_NAME).exists():
            return Record(machine)
        saved = json.loads((folder / RECORD_NAME).read_text())
        if saved["machine"] != machine:
            raise MeasurementError(f"{folder} holds results from {saved['machine']}; this is {machine}")
        results = {key: Result(**row) for key, row in saved["results"].items()}
        return Record(saved["machine"], results, saved["memory"])

    def save(self, folder: Path) -> None:
        partial = folder / f"{RECORD_NAME}.partial"
        partial.write_text(json.dumps(asdict(self), indent=1))
        partial.replace(folder / RECORD_NAME)

    def text(self) -> str:
        results = [result for result in self.results.values() if result.ours or result.skipped]
        usual = [result for result in results if not result.threads]
        by_threads = [result for result in results if result.threads]
        text = f"{self.machine}."
        if counts := [len(result.ours) for result in results if result.ours]:
            text += f" At least {min(counts)} rounds a row."
        if rates := [rate / 1e9 for result in usual for rate in result.bandwidths]:
            text += (
                f" Memory gave {statistics.median(rates):.1f} GB/s ({min(rates):.1f} to {max(rates):.1f})."
            )
        tables = [speed_table(part) for part in (usual, by_threads) if part]
        return "\n".join([text + "\n", *tables, *([memory_table(self.memory)] if self.memory else [])])


def write_chart(results: list[Result], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    results = [result for result in results if result.ratios and not result.threads]
    rows = range(len(results))
    medians = [statistics.median(result.ratios) for result in results]
    below = [median - min(result.ratios) for median, result in zip(medians, results, strict=True)]
    above = [max(result.ratios) - median for median, result in zip(medians, results, strict=True)]
    figure = Figure(figsize=(8, 1.2 + 0.35 * len(results)), layout="constrained")
    axes = figure.subplots()
    axes.barh(rows, medians, xerr=[below, above], color="#4c9f70", ecolor="#555555")
    axes.axvline(1, color="#555555", linewidth=0.8)
    axes.set_yticks(rows, [result.title for result in results])
    axes.invert_yaxis()
    axes.set_xlabel("speed over the best peer's: median and range")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "aprhost"}):
        figure.savefig(path, metadata={"Date": None})
