#!/usr/bin/env python3
"""Compares the CPU backend with llama.cpp and ik_llama.cpp. docs/performance.md gives the method.

Needs a build with the `test` preset, and a machine on which nothing else runs. It writes the models itself.
Every round is saved in --out: a later run goes on from there, and the tables hold all rows measured so far.
"""

import argparse
import fnmatch
import json
import os
import platform
import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import contestants
import report
import rows
from contestants import MeasurementError, Peer, Task, Work
from memory_limit import MemoryLimit, NoMemoryLimit, evict
from race import Race, note
from rows import Model, Row, Weights
from shapes import Description, Generator, Shape, ShapeError

ROOT = Path(__file__).resolve().parent.parent


class Files:
    """A model is written when it is first needed, unless the folder has it."""

    def __init__(self, build: Path, folder: Path) -> None:
        self.generator, self.folder = Generator(build / "bench/seeded_model"), folder
        self.program = build / "bin/aprhost"

    @staticmethod
    def shape(model: Model) -> Shape:
        return replace(Shape.of(model.shape), layers=model.layers)

    def describe(self, model: Model) -> Description:
        return self.generator.describe(self.shape(model), model.mix)

    def path(self, model: Model, has_tokenizer: bool = False) -> Path:
        path = self.folder / self.generator.file_name(self.shape(model), model.mix)
        return path.with_stem(f"{path.stem}-tokenizer") if has_tokenizer else path

    def gguf(self, model: Model, has_tokenizer: bool = False) -> Path:
        path = self.path(model, has_tokenizer)
        if not path.exists():
            note(f"writing {path}")
            self.generator.write(self.shape(model), model.mix, path, has_tokenizer)
            with path.open("rb") as file:
                os.fsync(file.fileno())  # Or the disk's work would slow the first rounds.
        return path

    def safetensors(self, model: Model) -> Path:
        folder = self.path(model).with_suffix("")
        if not folder.exists():
            contestants.run(self.program, "convert", self.gguf(model), f"{folder}/", "--weights-only")
        return folder


class Comparison:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.files = Files(arguments.build, arguments.models or arguments.out / "models")
        self.program, self.bandwidth_program = self.files.program, arguments.build / "bench/memory_bandwidth"
        for program in (self.program, self.bandwidth_program, self.files.generator.program):
            if not program.is_file():
                raise MeasurementError(
                    f"{program} does not exist; build with the `test` preset, or pass --build"
                )
        self.peers: list[Peer] = []
        if arguments.llama_bench:
            programs = arguments.llama_bench, arguments.llama_batched_bench, arguments.llama_completion
            self.peers.append(contestants.LlamaCpp(*programs))
        if arguments.ik_bench:
            self.peers.append(contestants.IkLlamaCpp(arguments.ik_bench, arguments.ik_batched_bench))

    def task(self, row: Row) -> Task:
        """Of the peers."""
        path = self.files.path(row.model, has_tokenizer=row.work.is_start)
        return Task(path, row.work, row.threads, may_repack=row.weights is Weights.ANY)

    def new_result(self, row: Row) -> report.Result:
        """Raises if a peer's program is missing."""
        work, description = row.work, self.files.describe(row.model)
        programs = {peer.name: path for peer in self.peers if (path := peer.program(self.task(row)))}
        for name, path in programs.items():
            if not path.is_file():
                raise MeasurementError(f"{name}'s program {path} does not exist")
        cut = f" ({description.layers} of {description.whole_layers} layers)" if description.is_cut else ""
        result = report.Result(row.title + cut, work.is_start, list(programs))
        result.threads = row.threads if row.is_by_threads else 0
        if work.new_tokens and work.sequences == 1 and row.weights is not Weights.HALF_FIT:
            result.step_bytes = description.step_bytes(work.depth + work.new_tokens // 2)
        return result

    def race(self, key: str, row: Row, result: report.Result) -> Race:
        is_limited = row.weights is Weights.HALF_FIT
        limit = MemoryLimit(self.arguments.cgroup) if is_limited else None
        path = self.files.gguf(row.model, has_tokenizer=row.work.is_start)
        task = replace(self.task(row), prefix=limit.prefix(path.stat().st_size // 2) if limit else ())
        ours = replace(
            task,
            model=self.files.safetensors(row.model) if row.reads_safetensors else path,
            may_repack=row.weights is not Weights.MAPPED,  # With little memory it has to choose for itself.
        )
        return Race(
            key,
            result,
            task,
            [peer for peer in self.peers if peer.name in result.programs],
            measure_ours=partial(contestants.aprhost, self.program, ours),
            measure_bandwidth=lambda: float(contestants.run(self.bandwidth_program, row.threads).output),
            prepare=partial(evict, path) if is_limited else lambda: None,
        )

    def measure(self, key: str, row: Row, record: report.Record) -> None:
        result = record.results[key]
        if len(result.ours) >= self.arguments.rounds:
            return
        result.skipped = ""
        try:
            for _ in self.race(key, row, result).rounds(self.arguments.rounds, self.arguments.trials):
                record.save(self.arguments.out)
        except NoMemoryLimit as reason:
            note(f"{key} is skipped: {reason}. See --cgroup.")
            result.skipped = "" if result.ours else str(reason)

    def measure_memory(self, record: report.Record) -> None:
        for name, model in rows.FILES.values():
            path = self.files.gguf(model)
            run = contestants.aprhost_bench(self.program, Task(path, Work(512, 16), self.arguments.threads))
            record.memory[name] = [path.stat().st_size, run.peak_bytes]

    def machine(self) -> str:
        threads = self.arguments.threads
        task = Task(self.files.gguf(replace(rows.FILES["small"][1], layers=1)), Work(), threads)
        device = json.loads(contestants.aprhost_bench(self.program, task).output)["device"]
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        return f"{processor[1] if processor else platform.machine()} ({device}), --threads {threads}"

    def run(self, keys: list[str]) -> None:
        out: Path = self.arguments.out
        every_row = rows.all_rows(self.arguments.threads, self.arguments.layers)
        # Without --layers, some rows of the shapes are the same as those of the small models.
        chosen = {every_row[key]: key for key in reversed(keys) if key in every_row}
        keys = [key for key in keys if key in chosen.values() or key == "memory"]
        fresh = {key: self.new_result(every_row[key]) for key in keys if key in every_row}
        out.mkdir(parents=True, exist_ok=True)
        record = report.Record.load(out, self.machine())
        for key, result in fresh.items():
            saved = record.results.get(key)
            if saved is None or self.arguments.again:
                record.results[key] = result
            elif (saved.title, saved.programs) != (result.title, result.programs):
                raise MeasurementError(f"{out} holds {key} with other layers or peers; --again replaces it")
        record.results = {key: record.results[key] for key in every_row if key in record.results}

        for key in fresh:
            self.measure(key, every_row[key], record)
        if "memory" in keys and (self.arguments.again or not record.memory):
            self.measure_memory(record)
        record.save(out)
        print(record.text(), end="")
        (out / "performance-table.md").write_text(record.text())
        if self.arguments.chart:
            report.write_chart(list(record.results.values()), out / "performance.svg")


def core_count() -> int:
    """The physical cores that this process may run on."""
    folders = (Path(f"/sys/devices/system/cpu/cpu{number}/topology") for number in os.sched_getaffinity(0))
    return len({(folder / "thread_siblings_list").read_text() for folder in folders})


def absolute(text: str) -> Path:
    """The programs run in other folders."""
    return Path(text).absolute()


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    for peer, title in (("llama", "llama.cpp"), ("ik", "ik_llama.cpp")):
        add(f"--{peer}-bench", type=absolute, help=f"{title}'s llama-bench; without it, {title} is left out")
        add(f"--{peer}-batched-bench", type=absolute, help="its llama-batched-bench (default: beside it)")
    add("--llama-completion", type=absolute, help="default: beside llama.cpp's llama-bench")
    add("--rows", nargs="+", default=["*"], help="names or patterns (default: all)")
    add("--list", action="store_true", help="only print the names of those rows")
    add("--layers", type=int, default=0, help="cut the models of shape-*, half-memory and threads-* to these")
    add("--threads", type=int, help="default: one for each physical core")
    add("--rounds", type=int, default=5)
    add("--trials", type=int, default=2, help="the short runs of each setting of a peer (default: 2)")
    add("--again", action="store_true", help="forget the saved rounds of these rows first")
    add("--cgroup", type=absolute, help="an empty cgroup for half-memory, in place of systemd-run")
    add("--chart", action="store_true", help="also draw the ratios, which needs matplotlib")
    add("--build", type=absolute, default=ROOT / "build")
    add("--out", type=absolute, default=ROOT / "build/comparison", help="holds the rounds and the tables")
    add("--models", type=absolute, help="holds the models (default: OUT/models)")
    arguments = parser.parse_args()
    if arguments.threads is None:
        arguments.threads = core_count()
    if min(arguments.rounds, arguments.trials, arguments.threads) < 1 or arguments.layers < 0:
        parser.error("--rounds, --trials and --threads must be at least 1, and --layers cannot be negative")
    names = [*rows.all_rows(arguments.threads, arguments.layers), "memory"]
    for pattern in arguments.rows:
        if not fnmatch.filter(names, pattern):
            parser.error(f"no row matches {pattern!r}; --list prints their names")
    return arguments, [name for name in names if any(fnmatch.fnmatch(name, p) for p in arguments.rows)]


def main() -> int:
    arguments, keys = parse_arguments()
    if arguments.list:
        print(*keys, sep="\n")
        return 0
    try:
        Comparison(arguments).run(keys)
    except (MeasurementError, ShapeError, OSError) as error:
        note(f"compare.py: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
