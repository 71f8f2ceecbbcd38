"""Runs the backend test suite in several processes, each of which is replaced after a failure."""

import math
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from machine import CONTEXT_BYTES, HERE, Machine
from steps import Failed, Outcome, Skipped, Step

# Each step's target of the suite, on a GPU and in a rehearsal.
TARGETS = {
    "cuda suite": ("cuda_fast", "cuda_emulated_132"),
    "cuda suite with cuBLASLt": ("cuda_cublas", "cuda_emulated_cublas"),
    "cuda suite reproducible": ("cuda", "cuda_emulated"),
    "vulkan suite": ("vulkan_gpu", "vulkan_subgroup8"),
    "vulkan suite with matrices": ("vulkan_gpu_matrices", "vulkan_matrices"),
}
# Paths of the products that the suite's small matrices, or this device, would not take unasked.
TUNED_TARGETS = {"large tiles": "vulkan_gpu_large_tiles", "shared weights": "vulkan_gpu_shared_weights"}
TUNED_CASES = "PartialTiles|DeepAndWide|ExpertsMatch|Chained|ALayer"
# compute-sanitizer is slow, so it gets only these.
SANITIZED_CASES = "MatmulMatches|MatmulHandlesDeep|ForAnyHeads|Ragged|ExpertsMatch|FamiliesMatch|TopIsSorted"
CASE_END = re.compile(r"^\[ +(OK|FAILED|SKIPPED) +\] ([^\s,]+).* \(\d+ ms\)$", re.MULTILINE)
CASE_START = re.compile(r"^\[ RUN +\] (\S+)", re.MULTILINE)
FINDING = re.compile(r"^=========(?! COMPUTE-SANITIZER|.* SUMMARY: 0 ) (\S.*)", re.MULTILINE)


@dataclass
class Suite:
    machine: Machine
    target: str  # A process sets Vulkan up for only one.
    pattern: str  # Of the cases' names.
    tool: Sequence[str] = ()

    def cases(self) -> list[str]:
        listing = self.machine.program(
            "backend_tests", "--gtest_list_tests", f"--gtest_filter=*/{self.target}"
        )
        names, group = [], ""
        for line in listing.text().splitlines():
            if line.startswith("  "):
                names.append(group + line.split()[0])
            elif line:
                group = line.split()[0]
        return [name for name in names if re.search(self.pattern, name)]

    def attempt(self, cases: list[str]) -> dict[str, str]:
        """One process. Gives the problem of each case that has a verdict, which is empty if it passed."""
        command = [
            HERE / "bin/backend_tests",
            "--gtest_fail_fast",
            "--gtest_color=no",
            f"--gtest_filter={':'.join(cases)}",
        ]
        with self.machine.reserved(suites=1, card=CONTEXT_BYTES):
            ended = self.machine.run(*self.tool, *map(str, command), slowness=5 if self.tool else 1)
        if self.target.endswith("cublas"):
            ended.require_cublas()
        if self.tool and "Device not supported" in ended.output:
            raise Skipped("compute-sanitizer does not support this device")
        verdicts = {name: verdict for verdict, name in CASE_END.findall(ended.output)}
        started = CASE_START.findall(ended.output)
        if finding := FINDING.search(ended.output):
            return dict.fromkeys(started or cases, f"in its process: {finding[1]}")
        problems = {}
        for name in started:
            if verdicts.get(name) == "OK":
                problems[name] = ""
            elif ended.problem == "stopped":
                return problems
            else:
                return problems | {name: verdicts.get(name, ended.problem or "it did not end").lower()}
        if ended.problem == "stopped":
            return problems
        if not started:
            return dict.fromkeys(cases, f"it did not start: {ended.problem or 'exit code 0'}")
        # A crash at the exit cannot be laid to one case.
        return dict.fromkeys(started, f"its process had {ended.problem}") if ended.problem else problems

    def work(self, cases: list[str], problems: dict[str, str]) -> None:
        while left := [name for name in cases if name not in problems]:
            problems |= self.attempt(left)

    def run(self, outcome: Outcome) -> str:
        cases = self.cases()
        if not cases:
            raise Failed("it has no cases")
        problems = outcome.progress = {name: "" for name, problem in outcome.progress.items() if not problem}
        left = [name for name in cases if name not in problems]
        # Compiling shaders takes most of vulkan's time, and a tool runs while nothing else does.
        share = 3 / 4 if self.tool or "vulkan" in self.target else 1 / 8
        size = max(1, math.ceil(len(left) / max(1, self.machine.cores * share)))
        # Neighbours tend to need the same shaders.
        batches = [left[first : first + size] for first in range(0, len(left), size)]
        with ThreadPoolExecutor(self.machine.cores, f"suite {self.target}") as pool:
            list(pool.map(partial(self.work, problems=problems), batches))
        failures = [f"{re.split('[./]', name)[-2]} ({problems[name]})" for name in cases if problems[name]]
        if failures:
            raise Failed(f"{len(failures)} of {len(cases)} cases: {', '.join(failures)}")
        return f"{len(cases)} cases"


def suite_steps(machine: Machine, cases: str, has_matrices: bool) -> list[Step]:
    names = [name for name in TARGETS if has_matrices or "matrices" not in name]
    return [
        Step(name, Suite(machine, TARGETS[name][machine.rehearsal], cases).run, keeps_progress=True)
        for name in names
    ]


def tuned_suite_steps(machine: Machine, cases: str, has_matrices: bool) -> list[Step]:
    if not has_matrices or machine.rehearsal:
        return []
    return [
        Step(
            f"vulkan suite with {name}", Suite(machine, target, cases or TUNED_CASES).run, keeps_progress=True
        )
        for name, target in TUNED_TARGETS.items()
    ]


def sanitize(machine: Machine, tool: str, target: str, cases: str, outcome: Outcome) -> str:
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if program is None or machine.rehearsal:
        raise Skipped("it needs compute-sanitizer and a GPU")
    return Suite(machine, target, cases, [program, "--tool", tool, "--error-exitcode", "1"]).run(outcome)


def sanitizer_steps(machine: Machine, cases: str) -> list[Step]:
    bodies = {
        "memcheck": ("memcheck", "cuda_fast", cases or SANITIZED_CASES),
        "memcheck with cuBLASLt": ("memcheck", "cuda_cublas", cases or "MatmulHandlesDeep|FamiliesMatch"),
        "racecheck": ("racecheck", "cuda_fast", cases or SANITIZED_CASES),
    }
    return [
        Step(f"cuda sanitizer {name}", partial(sanitize, machine, *body), keeps_progress=True)
        for name, body in bodies.items()
    ]
