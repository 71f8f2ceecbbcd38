#!/usr/bin/env python3
"""Times conversions that change no values against `cp` plus `sync`, and watches their memory.

    bench/convert.py MODEL WORK_FOLDER [--outputs m.apr m.safetensors] [--repetitions 3]

The source is read once beforehand, so both sides find it in the page cache. A conversion's time includes its
flush and its verification. Prints a Markdown table of medians.
"""

import argparse
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Run:
    seconds: float
    private_mib: float
    resident_mib: float


def memory_mib(pid: int) -> tuple[float, float]:
    """Private memory now, and the most that has been resident, mapped files included."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    private, resident = (int(fields.get(name, "0").split()[0]) / 1024 for name in ("RssAnon", "VmHWM"))
    return private, resident


def measure(command: list[str], work: Path) -> Run:
    """Runs `command` with OUT standing for a fresh folder."""
    folder = tempfile.mkdtemp(dir=work)
    subprocess.run(["sync"], check=True)
    run = Run(0, 0, 0)
    start = time.perf_counter()
    arguments = [folder + word[3:] if word.startswith("OUT/") else word for word in command]
    with tempfile.TemporaryFile() as log, subprocess.Popen(arguments, stdout=log, stderr=log) as process:
        while process.poll() is None:
            private, resident = memory_mib(process.pid)
            run.private_mib, run.resident_mib = max(run.private_mib, private), max(run.resident_mib, resident)
            time.sleep(0.005)
        run.seconds = time.perf_counter() - start
        shutil.rmtree(folder)
        if process.returncode != 0:
            log.seek(0)
            raise SystemExit(f"{' '.join(arguments)} failed:\n{log.read().decode()}")
    return run


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path, help="a model file, or a folder with one model.safetensors")
    parser.add_argument("work", type=Path, help="a folder on the disk to be measured")
    parser.add_argument("--outputs", nargs="+", default=["m.gguf", "m.apr", "m.safetensors"])
    parser.add_argument("--repetitions", type=int, default=3)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/aprhost")
    options = parser.parse_args()

    weights = options.model / "model.safetensors" if options.model.is_dir() else options.model
    subprocess.run(["cat", weights], stdout=subprocess.DEVNULL, check=True)
    commands = {"cp + sync": ["sh", "-c", 'cp --reflink=never "$0" "$1" && sync', str(weights), "OUT/copy"]}
    for name in options.outputs:
        commands[name] = [str(options.program), "convert", str(options.model), f"OUT/{name}", "--lossless"]
    # In rounds, so that a slow spell of the disk meets every command.
    rounds = [
        {name: measure(c, options.work) for name, c in commands.items()} for _ in range(options.repetitions)
    ]

    print(f"{options.model.name}, {weights.stat().st_size / 2**20:.0f} MiB\n")
    print("| Output | Seconds | Of cp + sync | Private MiB | Resident MiB |")
    print("|---" * 5 + "|")
    copy_seconds = statistics.median(runs["cp + sync"].seconds for runs in rounds)
    print(f"| cp + sync | {copy_seconds:.2f} | | | |")
    for name in options.outputs:
        seconds = statistics.median(runs[name].seconds for runs in rounds)
        private = max(runs[name].private_mib for runs in rounds)
        resident = max(runs[name].resident_mib for runs in rounds)
        figures = f"{seconds:.2f} | {seconds / copy_seconds:.2f} | {private:.0f} | {resident:.0f}"
        print(f"| {name} | {figures} |")


if __name__ == "__main__":
    main()
