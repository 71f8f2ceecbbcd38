"""Times models with `aprhost bench`, and sets generation against the card's bandwidth."""

import math
from functools import partial
from typing import NamedTuple

import models
from devices import BACKENDS
from machine import WITHOUT_CUBLAS, Ended, Machine
from models import Model, Models, title_of
from steps import Failed, Outcome, Step

TABLE = "Tokens a second, and the share of the bandwidth"
# A step that seems to read this much more than a copy moves cannot have run. Small models fit in the cache.
MOST_SHARE, CACHED_BYTES = 1.5, 500e6


class Work(NamedTuple):
    model: Model
    prompt_tokens: int = 0
    new_tokens: int = 0
    depth: int = 0
    sequences: int = 1

    def measures(self) -> dict[str, str]:
        """The title of each rate, by its key in the output of `aprhost bench`."""
        after = f" after {self.depth} tokens" if self.depth else ""
        where = after + (f" in {self.sequences} sequences" if self.sequences > 1 else "")
        titles = {"decode": f"generation{where}"} if self.new_tokens else {}
        return titles | ({"prefill": f"prompt of {self.prompt_tokens}{where}"} if self.prompt_tokens else {})

    def title(self) -> str:
        return f"{title_of(self.model)} {' and '.join(self.measures().values())}"

    def run(self, machine: Machine, files: Models, backend: str, variables: dict[str, str]) -> Ended:
        sizes = (self.prompt_tokens, self.new_tokens, self.depth, self.sequences, 3)
        if machine.rehearsal:
            sizes = (min(sizes[0], 33), min(sizes[1], 2), min(sizes[2], 5), min(sizes[3], 3), 1)
        names = ("--prompt-tokens", "--new-tokens", "--depth", "--parallel", "--repetitions")
        options = [f"{name}={size}" for name, size in zip(names, sizes, strict=True)]
        path = files.path(self.model)
        return machine.aprhost(
            "-v", "bench", path, "--backend", backend, *options, "--json", variables=variables
        )

    def rates(self, ended: Ended) -> dict[str, float]:
        rates = {key: ended.json()[f"{key}_tokens_per_second"] for key in self.measures()}
        if not all(rate is not None and 0 < rate < math.inf for rate in rates.values()):
            raise Failed(f"it measured nothing: {rates}")
        return rates


LONG_PROMPT = Work(models.LLAMA, 2048)
# Each loads its model once. Those that say most come first.
WORKS = [
    Work(models.LLAMA, 512, 128),
    LONG_PROMPT,
    Work(models.LLAMA, 0, 64, sequences=32),
    Work(models.QWEN, 512, 128),
    Work(models.EXPERTS, 512, 128),
    Work(models.DELTA, 512, 128),
    Work(models.LLAMA, 0, 64, depth=4096),
    Work(models.GEMMA, 512, 128),
]


class Speeds:
    def __init__(self, machine: Machine, files: Models, bandwidth: float) -> None:
        """`bandwidth` is in bytes a second, and 0 until it is known."""
        self.machine, self.files, self.bandwidth = machine, files, bandwidth

    def measure_bandwidth(self, _: Outcome) -> str:
        program = ("emulated_gpu_bandwidth", 1) if self.machine.rehearsal else ("gpu_bandwidth", 512)
        self.bandwidth = float(self.machine.program(*program).text())
        return f"a copy reads and writes {self.bandwidth / 1e9:.0f} GB/s"

    def share(self, work: Work, rate: float) -> str:
        if not self.bandwidth:
            return ""
        length = work.depth + work.new_tokens // 2
        moved = self.files.sizes(work.model).step_bytes(length, work.sequences)
        share = rate / work.sequences * moved / self.bandwidth
        if share > MOST_SHARE and moved > CACHED_BYTES:
            raise Failed(
                f"{rate:.0f} tokens/s would take {share:.0%} of the bandwidth, so its steps cannot have run"
            )
        return f" ({share:.0%})"

    def measure(self, backend: str, work: Work, variables: dict[str, str], outcome: Outcome) -> str:
        parts = []
        for key, rate in work.rates(work.run(self.machine, self.files, backend, variables)).items():
            text = f"{rate:,.0f}" + (self.share(work, rate) if key == "decode" else "")
            title = work.measures()[key] + (" without cuBLASLt" if variables else "")
            outcome.cells.append(
                [TABLE, f"{title_of(work.model)}{self.files.note(work.model)}: {title}", backend, text]
            )
            parts.append(f"{title} {text}")
        return "; ".join(parts) + self.files.note(work.model)

    def steps(self) -> list[Step]:
        steps = [
            Step(f"{backend} speed {work.title()}", partial(self.measure, backend, work, {}), [work.model])
            for work in WORKS
            for backend in BACKENDS
        ]
        body = partial(self.measure, "cuda", LONG_PROMPT, WITHOUT_CUBLAS)
        return [*steps, Step(f"cuda speed {LONG_PROMPT.title()} without cuBLASLt", body, [LONG_PROMPT.model])]
