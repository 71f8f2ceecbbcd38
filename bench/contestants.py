"""How each program is run for one measurement. Every result is a rate: more is better."""

import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

SHORT_PROMPT = "What is the capital of France?"
TRIAL_TOKENS = 2048


class MeasurementError(Exception):
    outcome = "failed"


class Killed(MeasurementError):
    """By SIGKILL, with which the system ends a program for lack of memory."""

    outcome = "killed"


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

    @property
    def is_slow(self) -> bool:
        return self.prompt_tokens + self.depth > TRIAL_TOKENS

    @property
    def shortened(self) -> "Work":
        """Enough to tell a peer's settings apart."""
        prompt_tokens, depth = min(self.prompt_tokens, TRIAL_TOKENS), min(self.depth, TRIAL_TOKENS)
        return replace(self, prompt_tokens=prompt_tokens, new_tokens=self.new_tokens // 2, depth=depth)


@dataclass(frozen=True)
class Task:
    model: Path
    work: Work
    threads: int
    may_repack: bool = True
    prefix: tuple[object, ...] = ()  # A command that runs the program.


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
            kind = Killed if process.returncode == -signal.SIGKILL else MeasurementError
            raise kind(f"{shlex.join(command)} exited with {process.returncode}:\n{tail}")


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


def rates_at_depth(command: tuple[object, ...], work: Work, rounds: int) -> Generator[float, None, None]:
    """One llama-bench serves all rounds, since it keeps the prompt's cache. Between them it is stopped."""
    tests = ("-p", 0, "-n", ",".join([str(work.new_tokens)] * rounds), "-d", work.depth)
    with started(*command, *tests, "--delay", 1, "-o", "jsonl") as process:
        assert process.stdout is not None
        for line in process.stdout:
            process.send_signal(signal.SIGSTOP)
            yield float(json.loads(line)["avg_ts"])
            process.send_signal(signal.SIGCONT)


def aprhost_bench(program: Path, task: Task) -> Run:
    work = task.work
    return run(
        *(*task.prefix, program, "bench", task.model, "--backend", "cpu", "--threads", task.threads),
        *("--prompt-tokens", work.prompt_tokens, "--new-tokens", work.new_tokens, "--repetitions", 1),
        *("--depth", work.depth, "--parallel", work.sequences, "--json"),
        *(() if task.may_repack else ("--weights", "mapped")),
    )


def aprhost(program: Path, task: Task) -> float:
    if task.work.is_start:
        options = ("--backend", "cpu", "--threads", task.threads, "--raw", "-p", SHORT_PROMPT, "-n", 1)
        return 1 / run(program, "run", task.model, *options).seconds_to_output
    report = json.loads(aprhost_bench(program, task).output)
    return float(report[f"{'prefill' if task.work.prompt_tokens else 'decode'}_tokens_per_second"])


def llama_bench(program: Path, setting: str, task: Task, *tests: object) -> float:
    """The rate of the last test."""
    command = (*task.prefix, program, "-m", task.model, "-t", task.threads, "-r", 1, *setting.split())
    return float(json.loads(run(*command, "-o", "json", *tests).output)[-1]["avg_ts"])


def batched_bench(program: Path, setting: str, task: Task) -> float:
    work, threads = task.work, task.threads
    # ik_llama.cpp prints its table to stderr. llama.cpp may exit before it has printed the last line, so a
    # short second test follows the one that counts.
    output = run(
        *(*task.prefix, "sh", "-c", 'exec "$@" 2>&1', "sh", program, "-m", task.model, *setting.split()),
        *("-t", threads, "-tb", threads, "-c", 256 * work.sequences),
        *("-npp", 1, "-ntg", f"{work.new_tokens},4", "-npl", work.sequences),
    ).output
    table = [
        [cell.strip() for cell in line.split("|")] for line in output.splitlines() if line.startswith("|")
    ]
    if len(table) < 3:
        raise MeasurementError(f"{program} printed no result:\n{output[-2000:]}")
    return float(table[2][table[0].index("S_TG t/s")])


class Peer(ABC):
    name: str

    def __init__(self, bench: Path, batched_bench: Path | None) -> None:
        self.bench = bench
        self.batched_bench = batched_bench or bench.with_name("llama-batched-bench")

    @abstractmethod
    def program(self, task: Task) -> Path | None:
        """None if it takes no part."""

    @abstractmethod
    def choices(self, task: Task) -> list[list[str]]:
        """A setting has one option out of each list."""

    @abstractmethod
    def rates(self, setting: str, task: Task, rounds: int) -> Generator[float, None, None]:
        """Measures whenever it is asked for the next."""


def batch_sizes(work: Work) -> list[list[str]]:
    """Both peers work on 512 tokens of a prompt at a time, unless they are told otherwise."""
    return [["", "-ub 2048"]] if work.prompt_tokens > 512 else []


class LlamaCpp(Peer):
    name = "llama.cpp"

    def __init__(self, bench: Path, batched_bench: Path | None, completion: Path | None) -> None:
        super().__init__(bench, batched_bench)
        self.completion = completion or bench.with_name("llama-completion")

    def program(self, task: Task) -> Path:
        if task.work.is_start:
            return self.completion
        # Its llama-bench cannot turn repacking off.
        return self.batched_bench if task.work.sequences > 1 or not task.may_repack else self.bench

    def choices(self, task: Task) -> list[list[str]]:
        repacking = [] if task.may_repack else [["--no-repack"]]
        return (
            repacking if task.work.is_start else [["-fa on", "-fa off"], *batch_sizes(task.work), *repacking]
        )

    def rates(self, setting: str, task: Task, rounds: int) -> Generator[float, None, None]:
        work, program = task.work, self.program(task)
        command = (program, "-m", task.model, "-t", task.threads, *setting.split())
        if work.depth:
            yield from rates_at_depth((*command, "-r", 1), work, rounds)
            return
        for _ in range(rounds):
            if work.is_start:
                options = ("-n", 1, "-c", 512, "-no-cnv", "--no-warmup", "--no-display-prompt")
                yield 1 / run(*command, "-p", SHORT_PROMPT, *options).seconds_to_output
            elif program == self.batched_bench:
                yield batched_bench(program, setting, task)
            elif work.prompt_tokens:
                # It would warm up with the whole prompt. A short one first brings in the weights as well.
                yield llama_bench(
                    program, setting, task, "--no-warmup", "-p", f"16,{work.prompt_tokens}", "-n", 0
                )
            else:
                yield llama_bench(program, setting, task, "-p", 0, "-n", work.new_tokens)


class IkLlamaCpp(Peer):
    name = "ik_llama.cpp"

    def program(self, task: Task) -> Path | None:
        if task.work.is_start:
            return None
        return self.batched_bench if task.work.sequences > 1 else self.bench

    def choices(self, task: Task) -> list[list[str]]:
        if task.work.sequences > 1:
            return [["-rtr", ""], ["-fa on", "-fa off"]]
        repacking = ["-rtr 1", "-rtr 0"] if task.may_repack else ["-rtr 0"]
        return [repacking, ["-fa 1", "-fa 0"], *batch_sizes(task.work)]

    def rates(self, setting: str, task: Task, rounds: int) -> Generator[float, None, None]:
        work = task.work
        for _ in range(rounds):
            if work.sequences > 1:
                yield batched_bench(self.batched_bench, setting, task)
            elif work.depth:
                tests = ("-p", 0, "-n", 0, "-gp", f"{work.depth},{work.new_tokens}")
                yield llama_bench(self.bench, setting, task, *tests)
            else:
                yield llama_bench(self.bench, setting, task, "-p", work.prompt_tokens, "-n", work.new_tokens)
