"""What a user meets first: the probe that lets a backend run a model, and a real model's answers."""

from functools import partial
from pathlib import Path

import models
from devices import BACKENDS
from machine import Machine
from models import Model, Models, title_of
from steps import Failed, Outcome, Skipped, Step

PROBED = (models.CUT_LLAMA, models.CUT_EXPERTS, models.CUT_DELTA, models.CUT_GEMMA_F16)


def probe(machine: Machine, files: Models, backend: str, model: Model, _: Outcome) -> str:
    command = (
        "-v",
        "bench",
        files.path(model),
        "--backend",
        backend,
        "--prompt-tokens",
        0,
        "--new-tokens",
        1,
    )
    with machine.reserved(on_gpu=1, card=models.card_bytes(files.sizes(model))):
        output = machine.aprhost(*command, variables={"APRHOST_PROBE": "again"}).text()
    lines = [line.removeprefix("probe: ") for line in output.splitlines() if line.startswith("probe: tried ")]
    if not lines:
        raise Failed("no probe ran")
    if "refused" in lines[-1]:  # A backend that is named runs all the same, but it would not be the default.
        raise Failed(lines[-1])
    return lines[-1]


def qualify(machine: Machine, backend: str, model: Path | None, _: Outcome) -> str:
    if model is None:
        raise Skipped("it needs --model")
    with machine.reserved(card=machine.capacity["card"] // 2):  # Its KV cache takes a share of what is free.
        report = machine.aprhost(
            "qa", model, "--matrix", "--backend", backend, "--work-dir", machine.folder, "--json"
        )
    cells = report.json()["cells"]
    detail = ", ".join(f"{cell['format']} {cell['points']} of 15" for cell in cells)
    # A software device gets no points for its speed.
    if not cells or any(cell["points"] < (12 if machine.rehearsal else 15) for cell in cells):
        raise Failed(detail)
    return detail


def product_steps(machine: Machine, files: Models, real_model: Path | None) -> list[Step]:
    steps = []
    for backend in BACKENDS:
        for model in PROBED:
            steps.append(
                Step(
                    f"{backend} probe {title_of(model)}",
                    partial(probe, machine, files, backend, model),
                    [model],
                )
            )
        steps.append(Step(f"{backend} qa", partial(qualify, machine, backend, real_model)))
    return steps
