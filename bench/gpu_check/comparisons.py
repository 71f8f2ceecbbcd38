"""Compares the logits of whole models with those of `cpu`.

The bound comes from the model itself. `cpu` runs it a second time, with the input of every product disturbed
by one step of the backends' rounding. A backend may be twice as far from the first run as that one is.
"""

import itertools
import math
import re
import statistics
import threading
from concurrent import futures
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import models
from machine import WITH_CUBLAS, WITHOUT_CUBLAS, Argument, Machine
from models import Model, Models, title_of
from steps import Failed, Outcome, Step

# The long prompts pass the most rows of a batch, and the others Gemma's window.
PROMPT_TOKENS = {
    models.EXPERTS: 600,
    models.LLAMA: 600,
    models.GEMMA: 600,
    models.DELTA: 600,
    models.QWEN: 600,
    models.CUT_GEMMA_F16: 600,
    models.CUT_LLAMA_F16: 2200,
    models.CUT_LLAMA: 2200,
    models.CUT_EXPERTS: 2200,
    models.CUT_DELTA: 2200,
}
REHEARSED_PROMPT_TOKENS = 70
MARGIN = 2
# Logits that no layer had a part in would be off by about 0.75, so a larger bound would say too little.
LARGEST_BOUND = 0.4


def rounding_step(model: Model) -> float:
    """Quantized weights meet int8, and float weights f16. Gemma 4's float weights must meet more bits."""
    return 1 / 127 if model[1] != "f16" else 2**-14 if model == models.CUT_GEMMA_F16 else 2**-10


def judge(rows: list[str], distances: list[float], rounding: list[float]) -> str:
    """`rows` names the batch of each distance. `rounding` has the distances of the disturbed run."""
    if not rounding or not rows or len(distances) != len(rows):
        raise Failed(f"{len(distances)} of {len(rows)} rows of logits could be compared")
    bound, mean_bound = MARGIN * max(rounding), MARGIN * statistics.fmean(rounding)
    if not (mean_bound > 0 and bound <= LARGEST_BOUND):
        raise Failed(f"rounding moves cpu's logits by {max(rounding):.2g}, so they can judge nothing")
    worst: dict[str, float] = {}
    for row, distance in zip(rows, distances, strict=True):
        worst[row] = max(worst.get(row, 0), math.inf if math.isnan(distance) else distance)
    if wrong := [f"{distance:.2g} in {row}" for row, distance in worst.items() if distance > bound]:
        raise Failed(f"the bound is {bound:.2g}, and logits are off by {'; '.join(wrong)}")
    mean = statistics.fmean(distances)
    detail = f"{len(rows)} rows are off by {mean:.2g} on average (bound {mean_bound:.2g})"
    if mean > mean_bound:
        raise Failed(detail)
    return f"{detail}, and by {max(distances):.2g} at most (bound {bound:.2g})"


@dataclass
class Logits:
    path: Path
    rows: list[str]  # The name of each row's batch.


class Comparisons:
    def __init__(self, machine: Machine, files: Models) -> None:
        self.machine, self.files = machine, files
        self.numbers = itertools.count()
        self.lock = threading.Lock()
        self.pool = futures.ThreadPoolExecutor(2 * len(PROMPT_TOKENS), "cpu")
        self.baselines: dict[Model, list[futures.Future[Logits]]] = {}

    def logits(self, model: Model, backend: str, variables: dict[str, str], jitter: float = 0) -> Logits:
        machine, path, sizes = self.machine, self.files.path(model), self.files.sizes(model)
        out = machine.folder / f"{next(self.numbers)}.logits"
        # The short sequences feel a disturbance most.
        tokens = 0 if jitter else REHEARSED_PROMPT_TOKENS if machine.rehearsal else PROMPT_TOKENS[model]
        if backend == "cpu":
            needs = {"on_cpu": 1, "host": sizes.weight_bytes}
            threads = max(1, machine.cores * 3 // 4 // machine.capacity["on_cpu"])
        else:
            needs, threads = {"on_gpu": 1, "card": models.card_bytes(sizes)}, 0
        arguments: list[Argument] = [path, backend, tokens, threads, jitter, out, *machine.plugins]
        with machine.reserved(**needs):
            ended = machine.program(
                "gpu_logits", *arguments, variables=variables, slowness=10 if backend == "cpu" else 1
            )
        if variables == WITH_CUBLAS:
            ended.require_cublas()
        batches = re.findall(r"^batch (\d+) (.+)", ended.text(), re.MULTILINE)
        return Logits(out, [name for count, name in batches for _ in range(int(count))])

    def distances(self, model: Model, expected: Logits, actual: Logits) -> list[float]:
        width = self.files.sizes(model).vocabulary
        output = self.machine.program("gpu_distances", width, expected.path, actual.path).text()
        return [float(word) for word in output.split()]

    def compare(self, backend: str, model: Model, variables: dict[str, str], _: Outcome | None = None) -> str:
        with self.lock:
            if model not in self.baselines:
                jitters = (0, rounding_step(model))
                self.baselines[model] = [
                    self.pool.submit(self.logits, model, "cpu", {}, one) for one in jitters
                ]
        actual = self.logits(model, backend, variables)
        expected, disturbed = (future.result() for future in self.baselines[model])
        distances = self.distances(model, expected, actual)
        actual.path.unlink(missing_ok=True)
        return judge(expected.rows, distances, self.distances(model, expected, disturbed)) + self.files.note(
            model
        )

    def compare_plain(self, model: Model, _: Outcome) -> str:
        # One after the other and with a cache of their own, so that both choose the same kernels.
        variables = {"XDG_CACHE_HOME": self.machine.fresh_cache()}
        usual, plain = (
            self.logits(model, "cuda", variables | more) for more in ({}, {"APRHOST_CUDA_PLAIN": "1"})
        )
        distances = self.distances(model, usual, plain)
        if not distances or distances != [0] * len(usual.rows):
            raise Failed("CUDA graphs or overlapping kernels change the logits")
        return f"{len(distances)} rows are the same"

    def wait(self) -> None:
        """`cpu` may still be running for a step that has failed."""
        futures.wait([future for both in self.baselines.values() for future in both])

    def steps(self) -> list[Step]:
        steps = []
        for model in PROMPT_TOKENS:
            # As it comes, cuda takes for each product whichever way is faster. The largest model is loaded
            # only once, and its first layers stand for it in the forced ways.
            forced = {" with cuBLASLt": WITH_CUBLAS, " without cuBLASLt": WITHOUT_CUBLAS}
            ways = {"": {}} if model == models.EXPERTS else forced
            if model == models.CUT_LLAMA:
                ways = {"": {}} | forced
            for backend, way, variables in [*(("cuda", *way) for way in ways.items()), ("vulkan", "", {})]:
                body = partial(self.compare, backend, model, variables)
                steps.append(Step(f"{backend} compare {title_of(model)}{way}", body, [model]))
        for model in (models.QWEN, models.CUT_EXPERTS, models.CUT_DELTA):
            steps.append(
                Step(f"cuda plain launches {title_of(model)}", partial(self.compare_plain, model), [model])
            )
        return steps
