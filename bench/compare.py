#!/usr/bin/env python3
"""Compares the CPU backend with llama.cpp and ik_llama.cpp. docs/performance.md gives the method.

Needs a build with the `test` preset, and a machine on which nothing else runs.
"""

import argparse
import fnmatch
import json
import platform
import re
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import contestants
import report
from contestants import Contestant, MeasurementError, Work

ROOT = Path(__file__).resolve().parent.parent
# After the first round a peer goes on with its best setting, if that reached this share of the best peer.
QUALIFYING_SHARE = 0.75
FILES = {"small": "135M Q8_0", "medium": "0.5B Q4_K_M", "large": "1.5B Q4_K_M"}


@dataclass(frozen=True)
class Row:
    title: str
    work: Work
    target: float
    model: str  # The argument that names the file.
    our_model: str | None = None  # If it is another.
    start_setting: str = ""


ROWS = {
    **{
        f"prompt-{key}": Row(f"Prompt, {name}", Work(prompt_tokens=512), 1.5, key)
        for key, name in FILES.items()
    },
    "prompt-bf16": Row("Prompt, 135M BF16", Work(prompt_tokens=512), 1.25, "bf16_gguf", "bf16_folder"),
    **{
        f"generate-{key}": Row(f"Generation, {name}", Work(new_tokens=64), 1.25, key)
        for key, name in FILES.items()
    },
    "generate-bf16": Row("Generation, 135M BF16", Work(new_tokens=64), 1.25, "bf16_gguf", "bf16_folder"),
    "deep": Row("Generation after 4,096 tokens, 0.5B", Work(new_tokens=64, depth=4096), 1.75, "medium"),
    "parallel": Row("8 sequences at once, 1.5B", Work(new_tokens=32, sequences=8), 2, "large"),
    "start": Row("Start to first token, 1.5B", Work(), 1, "large"),
    "start-no-repack": Row("Start, against --no-repack", Work(), 1, "large", start_setting="--no-repack"),
}


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Comparison:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.threads: int = arguments.threads
        self.program: Path = arguments.build / "bin" / "aprhost"
        self.bandwidths: list[float] = []

    def path(self, name: str) -> Path:
        path: Path | None = getattr(self.arguments, name)
        if path is None or not path.exists():
            problem = "is needed for these rows" if path is None else f"does not exist: {path}"
            raise MeasurementError(f"--{name.replace('_', '-')} {problem}")
        return path.absolute()

    def field(self, row: Row) -> list[Contestant]:
        """aprhost first, then each peer in each of its settings."""
        work, model = row.work, self.path(row.model)
        ours = contestants.aprhost(self.program, self.path(row.our_model or row.model), work, self.threads)
        if work.is_start:
            program = self.path("llama_completion")
            return [ours, contestants.completion(program, row.start_setting, model, self.threads)]
        batched = work.sequences > 1
        make = contestants.batched_bench if batched else contestants.llama_bench
        suffix = "batched_bench" if batched else "bench"
        peers = [
            ("llama.cpp", "llama", "-fa on"),
            ("llama.cpp", "llama", "-fa off"),
            ("ik_llama.cpp", "ik", "-rtr" if batched else "-rtr 1"),
        ]
        return [
            ours,
            *(
                make(name, self.path(f"{key}_{suffix}"), s, model, work, self.threads)
                for name, key, s in peers
            ),
        ]

    def race(self, key: str, device: str) -> report.Result:
        row = ROWS[key]
        field = self.field(row)
        uses_amx = device.startswith("amx") and key.removeprefix("prompt-") in FILES
        result = report.Result(row.title, 3 if uses_amx else row.target, row.work.is_start)
        has_ceiling = key.removeprefix("generate-") in FILES
        bandwidths = [self.bandwidth()] if has_ceiling else []
        for number in range(self.arguments.rounds):
            rates = {
                contestant.name: contestant.measure() for contestant in field[:: -1 if number % 2 else 1]
            }
            note(
                f"{key}, round {number + 1}: "
                + ", ".join(f"{c.name} {result.figure([rates[c.name]])}" for c in field)
            )
            result.ours.append(rates.pop("aprhost"))
            for name, rate in rates.items():
                result.peers.setdefault(name, []).append(rate)
            if number == 0:
                best = {peer.program: peer for peer in sorted(field[1:], key=lambda peer: rates[peer.name])}
                field[1:] = [
                    peer
                    for peer in best.values()
                    if rates[peer.name] >= QUALIFYING_SHARE * max(rates.values())
                ]
        if has_ceiling:
            bytes_per_second = statistics.median(result.ours) * self.path(row.model).stat().st_size
            result.bandwidth_share = bytes_per_second / statistics.mean([*bandwidths, self.bandwidth()])
        return result

    def bandwidth(self) -> float:
        self.bandwidths.append(
            float(contestants.run(self.arguments.build / "bench/memory_bandwidth", self.threads).output)
        )
        return self.bandwidths[-1]

    def memory_table(self) -> str:
        rows = []
        for key, name in FILES.items():
            size = self.path(key).stat().st_size
            peak = contestants.aprhost_bench(
                self.program, self.path(key), Work(512, 16), self.threads
            ).peak_bytes
            limit = 1.1 * size + 150e6
            verdict = "met" if peak <= limit else "**missed**"
            rows.append([name, f"{size / 1e6:.0f}", f"{peak / 1e6:.0f}", f"{limit / 1e6:.0f}, {verdict}"])
        return report.table(
            ["Model", "File, MB", "Peak resident, with the KV cache", "1.1 × file + 150"], rows
        )

    def run(self, keys: list[str]) -> None:
        speed_keys = [key for key in keys if key in ROWS]
        for key in speed_keys:
            self.field(ROWS[key])  # Finds a missing file before the work starts.
        models = [self.path(name) for name in FILES] if "memory" in keys else [self.path(ROWS[keys[0]].model)]
        device = json.loads(contestants.aprhost_bench(self.program, models[0], Work(), self.threads).output)[
            "device"
        ]
        self.arguments.out.mkdir(parents=True, exist_ok=True)

        results = [self.race(key, device) for key in speed_keys]
        tables = [report.speed_table(results)] if results else []
        tables += [self.memory_table()] if "memory" in keys else []
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        text = f"{processor[1] if processor else platform.machine()} ({device}), "
        text += f"{self.threads} threads, {self.arguments.rounds} rounds."
        if rates := [rate / 1e9 for rate in self.bandwidths]:
            text += (
                f" Memory gave {statistics.median(rates):.1f} GB/s ({min(rates):.1f} to {max(rates):.1f})."
            )
        text = "\n".join([text + "\n", *tables])
        print(text, end="")
        (self.arguments.out / "performance-table.md").write_text(text)
        if results:
            report.write_chart(results, self.arguments.out / "performance.svg")


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    names = [*ROWS, "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    for peer, title in (("llama", "llama.cpp"), ("ik", "ik_llama.cpp")):
        parser.add_argument(f"--{peer}-bench", type=Path, required=True, help=f"{title}'s llama-bench")
        parser.add_argument(
            f"--{peer}-batched-bench", type=Path, help="its llama-batched-bench (default: beside it)"
        )
    parser.add_argument("--llama-completion", type=Path, help="default: beside llama.cpp's llama-bench")
    for key, name in FILES.items():
        parser.add_argument(f"--{key}", type=Path, metavar="GGUF", help=f"the {name} file")
    parser.add_argument("--bf16-folder", type=Path, help="SmolLM2-135M as a Hugging Face folder")
    parser.add_argument("--bf16-gguf", type=Path, help="the same as a BF16 GGUF, for the peers")
    parser.add_argument(
        "--rows", nargs="+", default=["*"], help=f"names or patterns among: {', '.join(names)}"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument(
        "--out", type=Path, default=ROOT / "build/comparison", help="receives the table and the chart"
    )
    arguments = parser.parse_args()
    arguments.build = arguments.build.absolute()
    arguments.llama_batched_bench = arguments.llama_batched_bench or arguments.llama_bench.with_name(
        "llama-batched-bench"
    )
    arguments.ik_batched_bench = arguments.ik_batched_bench or arguments.ik_bench.with_name(
        "llama-batched-bench"
    )
    arguments.llama_completion = arguments.llama_completion or arguments.llama_bench.with_name(
        "llama-completion"
    )
    if min(arguments.rounds, arguments.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    for pattern in arguments.rows:
        if not fnmatch.filter(names, pattern):
            parser.error(f"no row matches {pattern!r}")
    return arguments, [name for name in names if any(fnmatch.fnmatch(name, p) for p in arguments.rows)]


def main() -> int:
    arguments, keys = parse_arguments()
    try:
        Comparison(arguments).run(keys)
    except (MeasurementError, OSError) as error:
        note(f"compare.py: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
