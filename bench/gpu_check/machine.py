"""Runs the packed programs, as many at once as the machine has room for."""

import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from steps import Failed, OutOfTime, Report, Skipped

HERE = Path(__file__).resolve().parent
CONTEXT_BYTES = 800_000_000  # Of the card's memory, for a process with no large model.
WITH_CUBLAS, WITHOUT_CUBLAS = ({"APRHOST_CUBLAS": value} for value in "10")
NO_CUBLAS = re.compile(r"libcublasLt\S* is not installed")

Argument = str | int | float | Path


@dataclass
class Ended:
    output: str  # With stderr.
    problem: str  # Empty if the exit code was 0.

    def require_cublas(self) -> None:
        if absence := NO_CUBLAS.search(self.output):
            raise Skipped(absence[0])

    def text(self) -> str:
        if self.problem:
            raise Failed(f"{self.problem}: {self.output.strip().rpartition(chr(10))[2]}")
        return self.output

    def json(self) -> Any:
        start = re.search("^{", self.text(), re.MULTILINE)
        if start is None:
            raise Failed("it printed no result")
        return json.JSONDecoder().raw_decode(self.output, start.start())[0]


def available_host_bytes() -> int:
    return 1024 * int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0])


class Machine:
    def __init__(
        self, folder: Path, report: Report, rehearsal: bool, seconds: float, patience: float
    ) -> None:
        """`patience` is how many seconds a program may print nothing before it counts as hung."""
        self.folder, self.report, self.rehearsal, self.patience = folder, report, rehearsal, patience
        self.deadline = monotonic() + seconds
        self.cores = len(os.sched_getaffinity(0))
        # The first two are bytes, and the others count processes.
        self.capacity = {
            "card": 0,
            "host": available_host_bytes() // 2,
            "suites": 2 * self.cores,
            "on_cpu": max(1, self.cores // 8),
            "on_gpu": max(1, self.cores // 4),
        }
        self.taken = dict.fromkeys(self.capacity, 0)
        self.changed = threading.Condition()
        self.plugins = [HERE / "plugins", *([HERE / "tests/cuda-emulation"] if rehearsal else [])]
        self.variables = {
            "LD_LIBRARY_PATH": ":".join(filter(None, [str(HERE / "lib"), os.environ.get("LD_LIBRARY_PATH")])),
            "APRHOST_BUILD": str(HERE),
            "APRHOST_PROBE": "off",
            "VK_LAYER_PATH": str(HERE / "lib"),
            "VK_LAYER_SETTINGS_PATH": str(HERE / "lib/vk_layer_settings.txt"),
            "__GL_SHADER_DISK_CACHE_PATH": str(folder),
            "MESA_SHADER_CACHE_DIR": os.environ.get("MESA_SHADER_CACHE_DIR", str(folder)),
        }
        if rehearsal:
            device = f"capability=90,multiprocessors=132,{os.environ.get('APRHOST_EMULATED_GPU', '')}"
            self.variables |= {"APRHOST_EMULATED_GPU": device.rstrip(","), "VK_LOADER_DRIVERS_SELECT": "lvp*"}
        self.variables["XDG_CACHE_HOME"] = self.fresh_cache()

    def fresh_cache(self) -> str:
        """A cache folder without the kernels that were chosen by timing, but with the compiled shaders."""
        cache, shaders = Path(tempfile.mkdtemp(dir=self.folder)), self.folder / "vulkan"
        shaders.mkdir(exist_ok=True)
        (cache / "aprhost").mkdir()
        (cache / "aprhost/vulkan").symlink_to(shaders)
        return str(cache)

    def stop(self) -> None:
        self.deadline = 0

    def require_time(self) -> None:
        if monotonic() >= self.deadline:
            raise OutOfTime

    @contextmanager
    def reserved(self, **amounts: int) -> Iterator[None]:
        """Waits for the amounts. What is more than the capacity waits until it is alone."""

        def fit() -> bool:
            return all(
                self.taken[kind] == 0 or self.taken[kind] + amount <= self.capacity[kind]
                for kind, amount in amounts.items()
            )

        with self.changed:
            self.changed.wait_for(fit)
            for kind, amount in amounts.items():
                self.taken[kind] += amount
        try:
            yield
        finally:
            with self.changed:
                for kind, amount in amounts.items():
                    self.taken[kind] -= amount
                self.changed.notify_all()

    def run(self, *command: Argument, variables: dict[str, str] | None = None, slowness: int = 1) -> Ended:
        """All that it prints goes to the log. `slowness` multiplies the patience."""
        self.require_time()
        words, variables = list(map(str, command)), variables or {}
        start = monotonic()
        with tempfile.TemporaryFile(dir=self.folder) as file:
            process = subprocess.Popen(
                words,
                env=os.environ | self.variables | variables,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
            problem = self.wait(process, file.fileno(), slowness * self.patience)
            file.seek(0)
            ended = Ended(file.read().decode(errors="replace"), problem)
        line = shlex.join([*(f"{name}={value}" for name, value in variables.items()), *words])
        heading = (
            f"{threading.current_thread().name}: {problem or 'exit code 0'} after {monotonic() - start:.1f} s"
        )
        self.report.log(heading, f"$ {line}\n{ended.output}")
        return ended

    def wait(self, process: "subprocess.Popen[bytes]", output: int, patience: float) -> str:
        printed_bytes, printed_at = 0, monotonic()
        while monotonic() < min(self.deadline, printed_at + patience):
            with suppress(subprocess.TimeoutExpired):
                code = process.wait(0.1)
                return "" if code == 0 else f"exit code {code}" if code > 0 else signal.Signals(-code).name
            if os.fstat(output).st_size != printed_bytes:
                printed_bytes, printed_at = os.fstat(output).st_size, monotonic()
        os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # A driver may not let it go.
            process.wait(10)
        return "stopped" if monotonic() >= self.deadline else f"it hung for {patience:.0f} s"

    def program(
        self, name: str, *arguments: Argument, variables: dict[str, str] | None = None, slowness: int = 1
    ) -> Ended:
        """Runs one of the packed programs, which is of no use if the check is stopped meanwhile."""
        ended = self.run(HERE / "bin" / name, *arguments, variables=variables, slowness=slowness)
        if ended.problem:
            self.require_time()
        return ended

    def aprhost(self, *arguments: Argument, variables: dict[str, str] | None = None) -> Ended:
        added = [word for folder in self.plugins[1:] for word in ("--add-plugins", str(folder))]
        return self.program("aprhost", "--plugins", self.plugins[0], *added, *arguments, variables=variables)
