#!/usr/bin/env python3
"""Checks and times the cuda and vulkan backends on this machine's GPU, and writes one report.

It runs from the folder that scripts/pack-gpu-check makes, and ends within 8 minutes. The exit code is 0 if
nothing failed and at least one backend ran.
"""

import argparse
import array
import json
import math
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import shapes

HERE = Path(__file__).resolve().parent
TOTAL_SECONDS = 460
# Of the logits against `reference`: ten times the 2^-11 by which f16 rounds.
ERROR_BOUND = 5e-3
SANITIZED_TESTS = [
    "MatmulMatchesReferenceOn",
    "MatmulHandlesDeep",
    "AttentionMatchesReferenceForAny",
    "ExpertsMatch",
    "FamiliesMatch",
    "TopIsSorted",
    "LogitsDoNotDependOnTheThread",
]

# A process sets Vulkan up in only one way.
SUITES = {"cuda": ["cuda", "cuda_fast"], "vulkan": ["vulkan_gpu"], "matrices": ["vulkan_gpu_matrices"]}

Argument = str | int | Path


class Failed(Exception):
    """Takes a summary, and perhaps a program's output."""


class Skipped(Exception):
    pass


def relative_error(expected: list[float], actual: list[float]) -> float:
    """Random weights give distributions whose KL divergence would hide a fault."""
    return math.dist(expected, actual) / math.hypot(*expected)


class Check:
    def __init__(self, folder: Path, report: Path, rehearsal: bool) -> None:
        self.folder, self.report, self.rehearsal = folder, report, rehearsal
        self.deadline = time.monotonic() + TOTAL_SECONDS
        self.rows: list[tuple[str, str, str, float]] = []
        self.logs: list[str] = []
        self.models: dict[tuple[str, str], Path] = {}
        self.devices: dict[str, str] = {}
        self.bandwidth = 0.0
        self.aprhost: list[Argument] = [HERE / "bin/aprhost", "--plugins", HERE / "plugins"]
        if rehearsal:
            self.aprhost += ["--add-plugins", HERE / "tests/cuda-emulation"]

    def run(self, *command: Argument, seconds: int = 40, **variables: str) -> str:
        """Gives the standard output."""
        # A rehearsal's time depends on what else the processor does.
        limit = TOTAL_SECONDS if self.rehearsal else min(seconds, self.deadline - time.monotonic())
        if limit < 1:
            raise Failed("no time was left")
        libraries = os.pathsep.join(filter(None, [str(HERE / "lib"), os.environ.get("LD_LIBRARY_PATH")]))
        process = subprocess.Popen(
            list(map(str, command)),
            env={
                **os.environ,
                "LD_LIBRARY_PATH": libraries,
                "APRHOST_BUILD": str(HERE),
                "VK_LAYER_PATH": str(HERE / "lib"),
                **variables,
            },
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        try:
            output, errors = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise Failed(f"it did not end in {limit:.0f} s", "".join(process.communicate())) from None
        if process.returncode == 9:
            raise Skipped(errors.strip())
        if process.returncode != 0:
            raise Failed(f"exit code {process.returncode}", output + errors)
        return output

    def step(self, name: str, body: Callable[[], str]) -> bool:
        """The report is written after every step, so that a crash loses nothing."""
        start = time.monotonic()
        try:
            verdict, detail = "passed", body()
        except Skipped as reason:
            verdict, detail = "skipped", str(reason)
        except (Failed, OSError) as problem:
            verdict, detail = "FAILED", problem.args[0] if isinstance(problem, Failed) else str(problem)
            self.logs += [f"\n## {name}\n\n```\n{log[-20000:]}\n```" for log in problem.args[1:]]
        self.rows.append((name, verdict, " ".join(detail.split()), time.monotonic() - start))
        print("{}: {}: {}".format(*self.rows[-1]), flush=True)
        title = (
            "Rehearsal of the GPU check on the CPU: its speeds mean nothing"
            if self.rehearsal
            else "GPU check"
        )
        lines = [f"# {title}\n", "| Step | Verdict | Result | Seconds |", "|---|---|---|---|"]
        lines += ["| {} | {} | {} | {:.0f} |".format(*row) for row in self.rows]
        self.report.write_text("\n".join(lines + self.logs) + "\n")
        return verdict == "passed"

    def model(self, name: str, mix: str) -> Path:
        key = ("tiny" if self.rehearsal else name, mix)
        if key not in self.models:
            self.models[key] = shapes.write(self.folder, *key)
        return self.models[key]

    def device(self, backend: str) -> str:
        options: list[Argument] = ["--prompt-tokens", 0, "--new-tokens", 1, "--repetitions", 1, "--json"]
        result = json.loads(
            self.run(*self.aprhost, "bench", self.model("tiny", "f16"), "--backend", backend, *options)
        )
        if not self.rehearsal and re.search("llvmpipe|swiftshader", result["device"], re.IGNORECASE):
            raise Skipped(f"{result['device']} is a software device")
        self.devices[backend] = result["device"]
        return self.devices[backend]

    def measure_bandwidth(self) -> str:
        program = "emulated_gpu_bandwidth" if self.rehearsal else "gpu_bandwidth"
        self.bandwidth = float(self.run(HERE / "bin" / program, 1 if self.rehearsal else 1024))
        return f"{self.bandwidth / 1e9:.0f} GB/s read and written by a copy"

    def suite(self, name: str, tests: list[str], *tool: str) -> str:
        targets = SUITES[name]
        if self.rehearsal:
            targets, tests = ["cuda_emulated*" if name == "cuda" else "vulkan_subgroup8"], ["ANanPasses"]
        patterns = ":".join(f"*.{test}*/{target}" for test in tests for target in targets)
        output = self.run(
            *tool, HERE / "bin/backend_tests", f"--gtest_filter={patterns}", seconds=60 if tool else 120
        )
        passed = output.count("[       OK ]")
        if passed == 0 or "[  SKIPPED ]" in output:
            raise Failed("tests were skipped", output)
        if "Validation Error" in output:
            raise Failed("the validation layer found errors", output)
        return f"{passed} tests"

    def sanitize(self, tool: str) -> str:
        program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
        if program is None or self.rehearsal:
            raise Skipped("it needs compute-sanitizer and a GPU")
        try:
            return self.suite("cuda", SANITIZED_TESTS, program, "--tool", tool, "--error-exitcode", "1")
        except Failed as problem:
            if "Device not supported" in problem.args[-1]:
                raise Skipped("compute-sanitizer does not support this device") from None
            raise

    def logits(self, model: Path, backend: str, *options: str, **variables: str) -> list[float]:
        ids, out = self.folder / "ids.json", self.folder / "logits.npy"
        ids.write_text(json.dumps(random.Random(2).choices(range(256), k=40 if self.rehearsal else 200)))
        self.run(
            *self.aprhost,
            "trace",
            model,
            "--ids",
            ids,
            "--logits",
            out,
            "--backend",
            backend,
            *options,
            seconds=40,
            **variables,
        )
        content = out.read_bytes()
        return array.array("f", content[10 + int.from_bytes(content[8:10], "little") :]).tolist()

    def compare(self, backend: str, mix: str) -> str:
        model = self.model("small", mix)
        expected = self.logits(model, "reference")
        # `cpu` rounds the activations of quantized weights to 8 bits too, except in AMX's tiles.
        bound = max(ERROR_BOUND, 1.5 * relative_error(expected, self.logits(model, "cpu", "--reproducible")))
        runs = [self.logits(model, backend), self.logits(model, backend, "--stepwise")]
        prompt, steps = (relative_error(expected, logits) for logits in runs)
        detail = f"logits off by {prompt:.1e} as a prompt and {steps:.1e} by steps; the bound is {bound:.1e}"
        if not (prompt < bound and steps < bound):
            raise Failed(detail)
        if backend == "cuda" and runs[1] != self.logits(model, backend, "--stepwise", APRHOST_CUDA_PLAIN="1"):
            raise Failed("graphs or overlapping kernels change the logits")
        return detail

    def bench(self, backend: str, name: str, mix: str, *options: Argument, **variables: str) -> str:
        model = self.model(name, mix)
        sizes: list[Argument] = ["--prompt-tokens", 0 if options else 512, "--new-tokens", 128, *options]
        if self.rehearsal:
            sizes = ["--prompt-tokens", 33, "--new-tokens", 2, "--repetitions", 1]
        result = json.loads(
            self.run(
                *self.aprhost, "bench", model, "--backend", backend, *sizes, "--json", seconds=40, **variables
            )
        )
        decode, prefill = result["decode_tokens_per_second"], result["prefill_tokens_per_second"]
        detail = f"generation {decode:.0f} tokens/s"
        if self.bandwidth and not options:
            detail += f", {decode * model.stat().st_size / self.bandwidth:.0%} of the bandwidth"
        return detail + (f"; prompt {prefill:.0f} tokens/s" if prefill else "")

    def qualify(self, model: Path | None) -> str:
        if model is None or not re.search(r"^\s+qa\b", self.run(*self.aprhost, "--help"), re.MULTILINE):
            raise Skipped("it needs --model and the qa command")
        return self.run(*self.aprhost, "qa", model, "--matrix", seconds=120)[-300:]

    def run_all(self, real_model: Path | None) -> bool:
        """The steps that say most come first, in case time runs out."""
        backends = [
            name for name in ("cuda", "vulkan") if self.step(f"{name}: device", partial(self.device, name))
        ]
        if "cuda" in backends:
            self.step("bandwidth", self.measure_bandwidth)
        for backend in backends:
            self.step(f"{backend}: backend suite", partial(self.suite, backend, [""]))
            if "cooperative matrices" in self.devices[backend]:
                self.step(f"{backend}: backend suite with matrices", partial(self.suite, "matrices", [""]))
            for mix in ("f16", "q4_k_m"):
                self.step(f"{backend}: {mix} against reference", partial(self.compare, backend, mix))
            self.step(f"{backend}: llama-3.2-1b f16", partial(self.bench, backend, "llama-3.2-1b", "f16"))
            title, qwen = (
                f"{backend}: qwen2.5-1.5b q4_k_m",
                partial(self.bench, backend, "qwen2.5-1.5b", "q4_k_m"),
            )
            self.step(title, qwen)
            self.step(f"{title} after 4096 tokens", partial(qwen, "--depth", 4096))
            self.step(f"{title}, 8 sequences", partial(qwen, "--parallel", 8))
            if backend == "cuda":
                self.step(f"{title}, plain launches", partial(qwen, APRHOST_CUDA_PLAIN="1"))
        self.step("qa --matrix", partial(self.qualify, real_model))
        for tool in ("memcheck", "racecheck") if "cuda" in backends else ():
            self.step(f"cuda: compute-sanitizer {tool}", partial(self.sanitize, tool))
        return bool(backends) and all(row[1] != "FAILED" for row in self.rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--model", type=Path, help="a real model, for `qa --matrix`")
    parser.add_argument(
        "--rehearse", action="store_true", help="use the emulated GPU, tiny models and few tests"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        passed = Check(Path(folder), arguments.report, arguments.rehearse).run_all(arguments.model)
    print(f"The check {'passed' if passed else 'did not pass'}. The report is {arguments.report}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
