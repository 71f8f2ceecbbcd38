"""The comparison's results as a Markdown table and a chart."""

import json
import statistics
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

RECORD_NAME = "rounds.json"


@dataclass
class Result:
    title: str
    is_start: bool
    ours: list[float] = field(default_factory=list)  # A rate for each round.
    peers: dict[str, list[float]] = field(default_factory=dict)  # Those that dropped out have only the first.
    bandwidths: list[float] = field(default_factory=list)  # For each round, where memory is the ceiling.
    file_bytes: int = 0

    @property
    def bandwidth_share(self) -> float | None:
        shares = [
            rate * self.file_bytes / most for rate, most in zip(self.ours, self.bandwidths, strict=False)
        ]
        return statistics.median(shares) if shares else None

    @property
    def best_peer(self) -> str:
        finishers = [name for name, rates in self.peers.items() if len(rates) == len(self.ours)]
        return max(finishers, key=lambda name: statistics.median(self.peers[name]))

    @property
    def ratios(self) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.ours, self.peers[self.best_peer], strict=True)]

    def figure(self, rates: list[float]) -> str:
        rate = statistics.median(rates)
        return f"{1 / rate:.2f} s" if self.is_start else f"{rate:.1f}"

    def cells(self) -> list[str]:
        ratios = self.ratios
        others = [
            f"{name}: {self.figure(rates)}" for name, rates in self.peers.items() if name != self.best_peer
        ]
        return [
            self.title,
            self.figure(self.ours),
            f"{self.figure(self.peers[self.best_peer])} ({self.best_peer})",
            f"**{statistics.median(ratios):.2f}×** ({min(ratios):.2f} to {max(ratios):.2f})",
            "" if self.bandwidth_share is None else f"{self.bandwidth_share:.0%}",
            "; ".join(others),
        ]


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def speed_table(results: list[Result]) -> str:
    header = ["Work, in tokens/s", "aprhost", "Best peer", "Ratio (range)", "Of bandwidth", "Other peers"]
    return table(header, [result.cells() for result in results])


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
    def load(folder: Path) -> "Record | None":
        if not (folder / RECORD_NAME).exists():
            return None
        saved = json.loads((folder / RECORD_NAME).read_text())
        names = {each.name for each in fields(Result)}
        results = {
            key: Result(**{name: row[name] for name in names}) for key, row in saved["results"].items()
        }
        return Record(saved["machine"], results, saved["memory"])

    def save(self, folder: Path) -> None:
        partial = folder / f"{RECORD_NAME}.partial"
        partial.write_text(json.dumps(asdict(self), indent=1))
        partial.replace(folder / RECORD_NAME)

    def text(self) -> str:
        results = list(self.results.values())
        text = f"{self.machine}."
        if results:
            text += f" At least {min(len(result.ours) for result in results)} rounds a row."
        if rates := [rate / 1e9 for result in results for rate in result.bandwidths]:
            text += (
                f" Memory gave {statistics.median(rates):.1f} GB/s ({min(rates):.1f} to {max(rates):.1f})."
            )
        tables = [speed_table(results)] if results else []
        return "\n".join([text + "\n", *tables, *([memory_table(self.memory)] if self.memory else [])])


def write_chart(results: list[Result], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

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
