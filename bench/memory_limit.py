"""Runs a program with limited memory, in which the pages of the files that it reads count too."""

import os
import sys
from pathlib import Path

from contestants import MeasurementError, run

PROBE_BYTES = 64 << 20


class NoMemoryLimit(Exception):
    pass


class MemoryLimit:
    """Uses `cgroup`, an empty cgroup that is there for this, or else asks systemd-run for one."""

    def __init__(self, cgroup: Path | None) -> None:
        """Raises NoMemoryLimit unless a limit stops a program. Without the memory controller it does not."""
        self.cgroup = cgroup
        try:
            if cgroup is not None and (cgroup / "cgroup.procs").read_text():
                raise NoMemoryLimit(f"{cgroup} has processes in it")
            python = (*self.prefix(PROBE_BYTES), sys.executable, "-c")
            run(*python, "")
        except (MeasurementError, OSError) as error:
            way = cgroup or "systemd-run"
            raise NoMemoryLimit(
                f"{way} cannot limit memory: {str(error).strip().splitlines()[-1]}"
            ) from error
        try:
            run(*python, f"b'x' * {2 * PROBE_BYTES}")
        except MeasurementError:
            return
        raise NoMemoryLimit(f"{cgroup or 'systemd-run'} takes a limit on memory, but does not enforce it")

    def prefix(self, byte_count: int) -> tuple[object, ...]:
        """The words that go before a command."""
        if self.cgroup is None:
            limits = ("-p", f"MemoryMax={byte_count}", "-p", "MemorySwapMax=0")
            return ("systemd-run", "--user" if os.geteuid() else "--system", "--scope", "--quiet", *limits)
        is_v1 = (self.cgroup / "memory.limit_in_bytes").exists()
        memory, swap = ("limit_in_bytes", "swappiness") if is_v1 else ("max", "swap.max")
        (self.cgroup / f"memory.{memory}").write_text(str(byte_count))
        if (self.cgroup / f"memory.{swap}").exists():
            (self.cgroup / f"memory.{swap}").write_text("0")
        return ("sh", "-c", 'echo $$ > "$0" && exec "$@"', self.cgroup / "cgroup.procs")


def evict(path: Path) -> None:
    """Drops a file from the page cache. Pages that are there already would not count against a limit."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
