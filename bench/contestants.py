"""How each program is run for one measurement. Every result is a rate: more is better."""

import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

SHORT_PROMPT = "What is the capital of France?"


class MeasurementError(Exception):
    pass


@dataclass(frozen=True)
class Work:
    """A prompt, or generation. With neither, the time from process start to the first token."""

    prompt_tokens: int = 0
    new_tokens: int = 0
    depth: int = 0
    sequences: int = 1

    @property
    def is_start(self) -> bool:
        return self.prompt_tokens == self.new_tokens == 0


@dataclass(frozen=True)
class Run:
    output: str
    seconds_to_output: float
    peak_bytes: int


@contextmanager
def started(*arguments: object) -> Iterator["subprocess.Popen[bytes]"]:
    command = [str(argument) for argument in arguments]
    # A limit on OpenMP's threads would slow only the peers.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    # The peers write logs into their working folder.
    with tempfile.TemporaryFile() as log, tempfile.TemporaryDirectory() as folder:
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, env=environment, cwd=folder
        ) as process:
            try:
                yield process
            except BaseException:
                process.kill()
                raise
        if process.returncode != 0:
            log.seek(0)
            tail = log.read()[-2000:].decode(errors="replace")
            raise MeasurementError(f"{shlex.join(command)} exited with {process.returncode}:\n{tail}")


def run(*arguments: object) -> Run:
    start = time.perf_counter()
    with started(*arguments) as process:
        assert process.stdout is not None
        output = process.stdout.read(1)
        seconds = time.perf_counter() - start
        output += process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    return Run(output.decode(errors="replace"), seconds, usage.ru_maxrss * 1024)


def rates_at_depth(command: tuple[object, ...], work: Work, rounds: int) -> Iterator[float]:
    """One llama-bench serves all rounds, since it keeps the prompt's cache. Between them it is stopped."""
    tests = ("-p", 0, "-n", ",".join([str(work.new_tokens)] * rounds), "-d", work.depth)
    with started(*command, *tests, "--delay", 1, "-o", "jsonl") as process:
        assert process.stdout is not None
        for line in process.stdout:
            process.send_signal(signal.SIGSTOP)
            yield float(json.loads(line)["avg_ts"])
            process.send_signal(signal.SIGCONT)


@dataclass(frozen=True)
class Contestant:
    program: str
    setting: str
    measure: Callable[[], float]

    @property
    def name(self) -> str:
        return f"{self.program} {self.setting}".strip()


def aprhost_bench(program: Path, model: Path, work: Work, threads: int) -> Run:
    return run(
        *(program, "bench", model, "--backend", "cpu", "--threads", threads, "--repetitions", 1, "--json"),
        *("--prompt-tokens", work.prompt_tokens, "--new-tokens", work.new_tokens),
        *("--depth", work.depth, "--parallel", work.sequences),
    )


def aprhost(program: Path, model: Path, work: Work, threads: int) -> Contestant:
    def measure() -> float:
        if work.is_start:
            options = ("--backend", "cpu", "--threads", threads, "--raw", "-p", SHORT_PROMPT, "-n", 1)
            return 1 / run(program, "run", model, *options).seconds_to_output
        report = json.loads(aprhost_bench(program, model, work, threads).output)
        return float(
            report["prefill_tokens_per_second" if work.prompt_tokens else "decode_tokens_per_second"]
        )

    return Contestant("aprhost", "", measure)


def llama_bench(
    name: str, program: Path, setting: str, model: Path, work: Work, threads: int, rounds: int
) -> Contestant:
    command = (program, "-m", model, "-t", threads, "-r", 1, *setting.split())
    options: tuple[object, ...] = ("-p", work.prompt_tokens, "-n", work.new_tokens)
    if work.depth and name == "llama.cpp":
        return Contestant(name, setting, rates_at_depth(command, work, rounds).__next__)
    if work.depth:
        options = ("-p", 0, "-n", 0, "-gp", f"{work.depth},{work.new_tokens}")

    def measure() -> float:
        (result,) = json.loads(run(*command, "-o", "json", *options).output)
        return float(result["avg_ts"])

    return Contestant(name, setting, measure)


def batched_bench(
    name: str, program: Path, setting: str, model: Path, work: Work, threads: int
) -> Contestant:
    def measure() -> float:
        # ik_llama.cpp prints its table to stderr.
        output = run(
            *("sh", "-c", 'exec "$@" 2>&1', "sh", program, "-m", model, "-t", threads, "-tb", threads),
            *("-c", 256 * work.sequences, "-npp", 1, "-ntg", work.new_tokens, "-npl", work.sequences),
            *setting.split(),
        ).output
        table = [
            [cell.strip() for cell in line.split("|")] for line in output.splitlines() if line.startswith("|")
        ]
        if len(table) != 3:
            raise MeasurementError(f"{program} printed no table of one result:\n{output[-2000:]}")
        return float(table[2][table[0].index("S_TG t/s")])

    return Contestant(name, setting, measure)


def completion(program: Path, setting: str, model: Path, threads: int) -> Contestant:
    options = ("-p", SHORT_PROMPT, "-n", 1, "-c", 512, "-no-cnv", "--no-warmup", "--no-display-prompt")
    command = (program, "-m", model, "-t", threads, *options, *setting.split())
    return Contestant("llama.cpp", setting, lambda: 1 / run(*command).seconds_to_output)
