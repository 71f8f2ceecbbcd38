#!/usr/bin/env python3
"""Checks and times the cuda and vulkan backends on this machine's GPU, and writes a report.

It runs from the folder that scripts/pack-gpu-check makes. The exit code is 0 if something ran, and no step
failed or was left unfinished. docs/gpu-check.md has the details.
"""

import argparse
import hashlib
import math
import re
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from comparisons import Comparisons
from devices import BACKENDS, Devices
from machine import HERE, Machine
from models import Models
from product import product_steps
from speeds import Speeds
from steps import Failed, OutOfTime, Report, Step
from suites import sanitizer_steps, suite_steps, tuned_suite_steps
from sweep import sweep_steps


def pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as problem:
        raise argparse.ArgumentTypeError(f"'{text}' is no regular expression: {problem}") from None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--report", type=Path, default=Path("gpu-report.md"), help="a .json and a .log go beside it")
    add("--model", type=Path, help="a real chat model, for `qa --matrix`")
    add("--only", type=pattern, default="", metavar="REGEX", help="run only the steps with such a name")
    add("--skip", type=pattern, default="^$", metavar="REGEX", help="leave out the steps with such a name")
    add("--cases", type=pattern, default="", metavar="REGEX", help="run only such cases of the suite")
    add("--list", action="store_true", help="print the names of the steps, and run none")
    add("--resume", action="store_true", help="keep what has passed in the report, and run the rest")
    add("--seconds", type=float, default=math.inf, help="stop after this time")
    add(
        "--patience",
        type=float,
        default=120,
        help="the seconds of silence after which a program has hung (120)",
    )
    add("--bandwidth", type=float, default=0, metavar="GB/S", help="the card's, if cuda is not to measure it")
    add("--rehearse", action="store_true", help="use the emulated GPU and lavapipe, with tiny models")
    arguments = parser.parse_args()
    if not (HERE / "bin/aprhost").exists():
        parser.error("run the copy that scripts/pack-gpu-check makes")
    if arguments.model and not arguments.model.exists():
        parser.error(f"{arguments.model} does not exist")
    if arguments.report.suffix in (".json", ".log") or not arguments.report.parent.is_dir():
        parser.error("--report must be a name such as gpu-report.md, in a folder that exists")
    return arguments


def build_digest(rehearsal: bool) -> str:
    digest = hashlib.sha256(bytes([rehearsal]))
    for path in sorted([*HERE.glob("bin/*"), *HERE.glob("plugins/*/*.so")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def run_together(report: Report, steps: list[Step]) -> None:
    """The machine's reservations decide how many of their processes run at once."""
    with ThreadPoolExecutor(max(1, len(steps))) as pool:
        list(pool.map(report.run, steps))


def check(machine: Machine, report: Report, arguments: argparse.Namespace) -> None:
    devices = Devices(machine)
    machine.capacity["card"] = devices.smallest_bytes()
    files = Models(machine)
    comparisons, speeds = Comparisons(machine, files), Speeds(machine, files, arguments.bandwidth * 1e9)
    phases = [
        suite_steps(machine, arguments.cases, devices.has_matrices()) + comparisons.steps(),
        # By now the driver has most of the shaders that these suites need.
        tuned_suite_steps(machine, arguments.cases, devices.has_matrices())
        + product_steps(machine, files, arguments.model),
        speeds.steps(),
        sanitizer_steps(machine, arguments.cases),
        sweep_steps(comparisons),
    ]
    names = [step.name for phase in phases for step in phase]
    names = [
        name for name in names if re.search(arguments.only, name) and not re.search(arguments.skip, name)
    ]
    if arguments.list:
        print("\n".join(names))
        return

    # A step's name starts with its backend.
    backends = [
        backend
        for backend in BACKENDS
        if any(name.startswith(backend) for name in names)
        and report.run(Step(f"{backend} device", partial(devices.describe, backend)))
    ]
    names = [name for name in names if name.split()[0] in backends]
    phases = [report.plan([step for step in phase if step.name in names]) for phase in phases]
    files.plan([model for phase in phases for step in phase for model in step.models])
    correctness, product, timings, sanitizers, sweeps = phases

    run_together(report, correctness)
    # A backend may time its kernels, and must not keep what it found on a busy card.
    machine.variables["XDG_CACHE_HOME"] = machine.fresh_cache()
    run_together(report, product)
    machine.variables["XDG_CACHE_HOME"] = machine.fresh_cache()
    if timings and "cuda" in devices.found and not speeds.bandwidth:
        timings.insert(0, Step("bandwidth", speeds.measure_bandwidth))
    comparisons.wait()
    for step in timings + sanitizers + sweeps:
        report.run(step)
    comparisons.wait()


def main() -> int:
    arguments = parse_arguments()
    title = "Rehearsal of the GPU check: its speeds mean nothing" if arguments.rehearse else "GPU check"
    with tempfile.TemporaryDirectory(prefix="aprhost-gpu-check-") as name:
        folder = Path(name)
        path = folder / "unused.md" if arguments.list else arguments.report
        report = Report(path, title, build_digest(arguments.rehearse), arguments.resume)
        report.log("check.py " + " ".join(sys.argv[1:]), "")
        machine = Machine(folder, report, arguments.rehearse, arguments.seconds, arguments.patience)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: machine.stop())
        try:
            check(machine, report, arguments)
        except (Failed, OutOfTime) as problem:
            print("The check did not pass: no devices were listed:", str(problem) or "no time was left")
            return 1
        if arguments.list:
            return 0
        report.write()
        print(*report.tables(), "", f"{report.summary()} The report is {path}.", sep="\n", flush=True)
    return 1 if report.problem() else 0


if __name__ == "__main__":
    sys.exit(main())
