#!/usr/bin/env python3
"""Compares the CPU backend with llama.cpp and ik_llama.cpp. docs/performance.md gives the method.

Needs a build with the `test` preset, and a machine on which nothing else runs. Every round is saved
in --out: a later run goes on from there, and the table and the chart hold all rows measured so far.
"""

import argparse
import fnmatch
import json
import platform
import re
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import contestants
import report
from contestants import Contestant, MeasurementError, Work

ROOT = Path(__file__).resolve().parent.parent
FILES = {"small": "135M Q8_0", "medium": "0.5B Q4_K_M", "large": "1.5B Q4_K_M"}
FAMILY_FILES = {"qwen3": "Qwen3 0.6B Q4_K_M", "experts": "Qwen3-MoE Q4_K_M"}


@dataclass(frozen=True)
class Row:
    title: str
    work: Work
    model: str  # The argument that names the file.
    our_model: str | None = None  # If it is another.
    start_setting: str = ""

    @property
    def qualifying_share(self) -> float:
        """A peer goes on after the first round if its best setting reached this share of the best peer."""
        if self.work.depth:
            return 1  # A peer takes up to a minute to reach the depth.
        return 0.75 if self.work.prompt_tokens or self.work.sequences > 1 else 0


ROWS = {
    **{f"prompt-{key}": Row(f"Prompt, {name}", Work(prompt_tokens=512), key) for key, name in FILES.items()},
    "prompt-bf16": Row("Prompt, 135M BF16", Work(prompt_tokens=512), "bf16_gguf", "bf16_folder"),
    **{
        f"generate-{key}": Row(f"Generation, {name}", Work(new_tokens=64), key) for key, name in FILES.items()
    },
    "generate-bf16": Row("Generation, 135M BF16", Work(new_tokens=64), "bf16_gguf", "bf16_folder"),
    "deep": Row("Generation after 4,096 tokens, 0.5B", Work(new_tokens=64, depth=4096), "medium"),
    "parallel": Row("8 sequences at once, 1.5B", Work(new_tokens=32, sequences=8), "large"),
    "start": Row("Start to first token, 1.5B", Work(), "large"),
    "start-no-repack": Row("Start, against --no-repack", Work(), "large", start_setting="--no-repack"),
    **{
        f"{key}-{kind.lower()}": Row(f"{kind}, {name}", work, key)
        for key, name in FAMILY_FILES.items()
        for kind, work in (("Prompt", Work(prompt_tokens=512)), ("Generation", Work(new_tokens=64)))
    },
}


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Comparison:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.threads: int = arguments.threads
        self.program: Path = arguments.build / "bin" / "aprhost"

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
        make = (
            contestants.batched_bench
            if batched
            else partial(contestants.llama_bench, rounds=self.arguments.rounds)
        )
        suffix = "batched_bench" if batched else "bench"
        peers = [
            ("llama.cpp", "llama", "-fa on"),
            ("llama.cpp", "llama", "-fa off"),
            ("ik_llama.cpp", "ik", "-rtr" if batched else "-rtr 1"),
            ("ik_llama.cpp", "ik", "" if batched else "-rtr 0"),
        ]
        return [
            ours,
            *(
                make(name, self.path(f"{key}_{suffix}"), s, model, work, self.threads)
                for name, key, s in peers
            ),
        ]

    def race(self, key: str, record: report.Record) -> None:
        row = ROWS[key]
        result = record.results.setdefault(key, report.Result(row.title, row.work.is_start))
        ours, *peers = self.field(row)
        for number in range(len(result.ours), self.arguments.rounds):
            if number > 0:
                first = {name: rates[0] for name, rates in result.peers.items()}
                best = {peer.program: peer for peer in sorted(peers, key=lambda peer: first[peer.name])}
                peers = [
                    p for p in best.values() if first[p.name] >= row.qualifying_share * max(first.values())
                ]
            rates = {}
            for contestant in [ours, *peers][:: -1 if number % 2 else 1]:
                rates[contestant.name] = contestant.measure()
                if contestant is ours and key.removeprefix("generate-") in FILES:
                    result.file_bytes = self.path(row.model).stat().st_size
                    result.bandwidths.append(self.bandwidth())
            note(
                f"{key}, round {number + 1}: "
                + ", ".join(f"{n} {result.figure([r])}" for n, r in rates.items())
            )
            result.ours.append(rates.pop(ours.name))
            for name, rate in rates.items():
                result.peers.setdefault(name, []).append(rate)
            record.save(self.arguments.out)

    def bandwidth(self) -> float:
        return float(contestants.run(self.arguments.build / "bench/memory_bandwidth", self.threads).output)

    def measure_memory(self, record: report.Record) -> None:
        for key, name in FILES.items():
            run = contestants.aprhost_bench(self.program, self.path(key), Work(512, 16), self.threads)
            record.memory[name] = [self.path(key).stat().st_size, run.peak_bytes]
        record.save(self.arguments.out)

    def machine(self, model: Path) -> str:
        run = contestants.aprhost_bench(self.program, model, Work(), self.threads)
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        return f"{processor[1] if processor else platform.machine()} ({json.loads(run.output)['device']})"

    def run(self, keys: list[str]) -> None:
        speed_keys = [key for key in keys if key in ROWS]
        for key in speed_keys:
            self.field(ROWS[key])  # Finds a missing file before the work starts.
        models = [self.path(name) for name in FILES] if "memory" in keys else [self.path(ROWS[keys[0]].model)]
        out: Path = self.arguments.out
        out.mkdir(parents=True, exist_ok=True)
        machine = self.machine(models[0])
        record = report.Record.load(out) or report.Record(machine)
        if record.machine != machine:
            raise MeasurementError(f"{out} holds results from {record.machine}; this is {machine}")
        for key in speed_keys if self.arguments.again else []:
            record.results.pop(key, None)

        for key in speed_keys:
            self.race(key, record)
        if "memory" in keys and (self.arguments.again or not record.memory):
            self.measure_memory(record)
        record.results = {key: record.results[key] for key in ROWS if key in record.results}
        print(record.text(), end="")
        (out / "performance-table.md").write_text(record.text())
        if record.results:
            report.write_chart(list(record.results.values()), out / "performance.svg")


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    names = [*ROWS, "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    for peer, title in (("llama", "llama.cpp"), ("ik", "ik_llama.cpp")):
        parser.add_argument(f"--{peer}-bench", type=Path, required=True, help=f"{title}'s llama-bench")
        parser.add_argument(
            f"--{peer}-batched-bench", type=Path, help="its llama-batched-bench (default: beside it)"
        )
    parser.add_argument("--llama-completion", type=Path, help="default: beside llama.cpp's llama-bench")
    for key, name in (FILES | FAMILY_FILES).items():
        parser.add_argument(f"--{key}", type=Path, metavar="GGUF", help=f"the {name} file")
    parser.add_argument("--bf16-folder", type=Path, help="SmolLM2-135M as a Hugging Face folder")
    parser.add_argument("--bf16-gguf", type=Path, help="the same as a BF16 GGUF, for the peers")
    parser.add_argument(
        "--rows", nargs="+", default=["*"], help=f"names or patterns among: {', '.join(names)}"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--again", action="store_true", help="forget the saved rounds of these rows first")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument(
        "--out",
        type=Path,
        default=ROOT / "build/comparison",
        help="holds the rounds, the table and the chart",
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
