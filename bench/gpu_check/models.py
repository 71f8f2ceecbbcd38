"""The seeded models of the check: what fits the machine, their files, and the bytes that a step reads."""

import shutil
import threading
from collections.abc import Iterable
from pathlib import Path

import shapes
from machine import CONTEXT_BYTES, Machine
from shapes import Shape

Model = tuple[str, str]  # A name of shapes.py, and a mix.

LLAMA, QWEN, EXPERTS, DELTA, GEMMA = (
    (name, "q4_k_m") for name in ("llama-3-8b", "qwen2.5-1.5b", "qwen3-30b-a3b", "qwen3.5-2b", "gemma-4-e2b")
)
# A few layers have all the kernels at their real sizes.
CUT_LLAMA, CUT_QWEN, CUT_EXPERTS, CUT_DELTA = (
    (f"{name}.4", mix) for name, mix in (LLAMA, QWEN, EXPERTS, DELTA)
)
CUT_LLAMA_F16, CUT_GEMMA_F16 = ("llama-3.2-1b.4", "f16"), ("gemma-4-e2b.10", "f16")

SPARE_BYTES = 2_000_000_000  # Of the card for caches and activations, and of the disk for logits.


def title_of(model: Model) -> str:
    return " ".join(model)


def cut(shape: Shape, layers: int) -> Shape:
    """The vocabulary shrinks too, so that the output matrix keeps its share of the work."""
    return shape._replace(layers=layers, vocabulary=max(256, shape.vocabulary * layers // shape.layers))


def least_layers(shape: Shape) -> int:
    """They hold every kind of layer."""
    return max(2, shape.period * (2 if shape.is_gemma else 1))


def miniature(shape: Shape) -> Shape:
    """The same ops, small enough for an emulated GPU."""
    small = shape._replace(period=min(shape.period, 2))
    small = small._replace(layers=least_layers(small), width=256, feed_forward=256, vocabulary=512)
    small = small._replace(heads=4, key_heads=1, head_size=64, experts=min(shape.experts, 4), chosen=2)
    return small._replace(delta_heads=min(shape.delta_heads, 2), delta_key_heads=1)


def file_bytes(shape: Shape, mix: str) -> int:
    return sum(tensor.size for tensor in shapes.tensors_of(shape, mix))


def card_bytes(shape: Shape, mix: str) -> int:
    """The backends' own forms of the weights are up to 9% larger."""
    return file_bytes(shape, mix) * 11 // 10 + SPARE_BYTES


def step_bytes(shape: Shape, mix: str, length: int, sequences: int) -> float:
    """The least that one step moves through the card's memory, for sequences of this length."""
    total = 0.0
    for tensor in shapes.tensors_of(shape, mix):
        if "_exps" in tensor.name:
            total += tensor.size * (1 - (1 - shape.chosen / shape.experts) ** sequences)
        elif "token_embd" not in tensor.name or (tensor.name == "token_embd.weight" and shape.is_tied):
            total += tensor.size
    for layer in range(shape.layers):
        if shape.is_recurrent(layer):
            total += sequences * 2 * shape.delta_heads * shapes.DELTA_SIZE**2 * 4  # Read and written.
        else:
            positions = min(length, shapes.GEMMA_WINDOW) if shape.has_window(layer) else length
            value_bytes = 4 if shape.is_gemma else 2
            total += sequences * positions * 2 * shape.key_heads * shape.head_size_of(layer) * value_bytes
    return total


def asked_shape(model: Model) -> Shape:
    whole = shapes.SHAPES.get(model[0]) or shapes.SHAPES[model[0].rpartition(".")[0]]
    return cut(whole, shapes.shape_of(model[0]).layers)


def fitted(wanted: Iterable[Model], card: int, host: int, disk: int) -> dict[Model, Shape]:
    """Leaves out layers until each model fits the card and the host, and all of them fit the disk."""
    sizes = {model: asked_shape(model) for model in wanted}
    disk -= SPARE_BYTES
    for index, model in enumerate(sorted(sizes, key=lambda one: file_bytes(sizes[one], one[1]))):
        most = min(host, disk // (len(sizes) - index))
        shape, mix = sizes[model], model[1]
        for layers in range(shape.layers, least_layers(shape) - 1, -1):
            sizes[model] = cut(shape, layers)
            if (
                file_bytes(sizes[model], mix) <= most
                and card_bytes(sizes[model], mix) <= card - CONTEXT_BYTES
            ):
                break
        disk -= file_bytes(sizes[model], mix)
    return sizes


class Models:
    """A file is written when it is first needed. Thread-safe."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.shapes: dict[Model, Shape] = {}
        self.locks: dict[Model, threading.Lock] = {}
        self.paths: dict[Model, Path] = {}

    def plan(self, wanted: list[Model]) -> None:
        machine = self.machine
        if machine.rehearsal:
            self.shapes = {model: miniature(asked_shape(model)) for model in wanted}
        else:
            disk = shutil.disk_usage(machine.folder).free
            self.shapes = fitted(wanted, machine.capacity["card"], machine.capacity["host"], disk)
        self.locks = {model: threading.Lock() for model in wanted}

    def note(self, model: Model) -> str:
        layers, asked = self.shapes[model].layers, asked_shape(model).layers
        return "" if layers == asked else f" (only {layers} of its {asked} layers)"

    def path(self, model: Model) -> Path:
        with self.locks[model]:
            if model not in self.paths:
                path = self.machine.folder / f"{'-'.join(model)}.gguf"
                self.paths[model] = shapes.write_shape(
                    path, self.shapes[model], model[1], self.machine.require_time
                )
                self.machine.report.log(f"wrote {path}", "")
            return self.paths[model]
