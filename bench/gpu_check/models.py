"""The seeded models of the check: what fits the machine, and their files."""

import json
import shutil
import threading
from dataclasses import replace
from pathlib import Path

from machine import CONTEXT_BYTES, HERE, Machine
from shapes import Description, Generator, Shape

Model = tuple[str, str]  # A name of bench/shapes.py, and a mix.

LLAMA, QWEN, EXPERTS, DELTA, GEMMA = (
    (name, "q4_k_m") for name in ("llama-3-8b", "qwen2.5-1.5b", "qwen3-30b-a3b", "qwen3.5-2b", "gemma-4-e2b")
)
# A few layers have all the kernels at their real sizes.
CUT_LLAMA, CUT_QWEN, CUT_EXPERTS, CUT_DELTA = (
    (f"{name}.4", mix) for name, mix in (LLAMA, QWEN, EXPERTS, DELTA)
)
CUT_LLAMA_F16, CUT_GEMMA_F16 = ("llama-3.2-1b.4", "f16"), ("gemma-4-e2b.10", "f16")

SPARE_BYTES = 2_000_000_000  # Of the card for caches and activations, and of the disk for logits.

MINIATURE = {
    "hidden_size": 256,
    "intermediate_size": 256,
    "vocab_size": 512,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 256,
    "full_attention_interval": 2,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "sliding_window_pattern": 2,
    "global_head_dim": 128,
    "num_kv_shared_layers": 2,
}


def title_of(model: Model) -> str:
    return " ".join(model)


def miniature(shape: Shape) -> Shape:
    """The same ops, small enough for an emulated GPU."""
    config = json.loads(shape.config)
    sizes = {key: size for key, size in MINIATURE.items() if key in config}
    # Two layers of each kind if some share their caches, and else one.
    layers = 4 if "num_kv_shared_layers" in config else 2
    return replace(shape.changed(num_hidden_layers=layers, **sizes), layers=0)


def card_bytes(sizes: Description) -> int:
    """The backends' own forms of the weights are up to 9% larger."""
    return sizes.weight_bytes * 11 // 10 + SPARE_BYTES


class Models:
    """A file is written when it is first needed. Thread-safe."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.variables = {"APRHOST_PLUGINS": str(machine.plugins[0])}
        self.generator = Generator(HERE / "bin/seeded_model", machine.variables | self.variables)
        self.shapes: dict[Model, Shape] = {}
        self.locks: dict[Model, threading.Lock] = {}
        self.paths: dict[Model, Path] = {}

    def plan(self, wanted: list[Model]) -> None:
        machine = self.machine
        self.shapes = {model: Shape.of(model[0]) for model in wanted}
        self.locks = {model: threading.Lock() for model in wanted}
        if machine.rehearsal:
            self.shapes = {model: miniature(shape) for model, shape in self.shapes.items()}
        else:
            self.fit(
                machine.capacity["card"], machine.capacity["host"], shutil.disk_usage(machine.folder).free
            )

    def fit(self, card: int, host: int, disk: int) -> None:
        """Leaves out layers until each model fits the card and the host, and all of them fit the disk."""
        disk -= SPARE_BYTES
        for index, model in enumerate(sorted(self.shapes, key=lambda one: self.sizes(one).weight_bytes)):
            most = min(host, disk // (len(self.shapes) - index))
            for layers in range(self.sizes(model).layers - 1, 1, -1):
                sizes = self.sizes(model)
                if sizes.weight_bytes <= most and card_bytes(sizes) <= card - CONTEXT_BYTES:
                    break
                self.shapes[model] = replace(self.shapes[model], layers=layers)
            disk -= self.sizes(model).weight_bytes

    def sizes(self, model: Model) -> Description:
        return self.generator.describe(self.shapes[model], model[1])

    def note(self, model: Model) -> str:
        layers, asked = self.sizes(model).layers, self.generator.describe(Shape.of(model[0]), model[1]).layers
        return "" if layers == asked else f" (only {layers} of its {asked} layers)"

    def path(self, model: Model) -> Path:
        with self.locks[model]:
            if model not in self.paths:
                path = self.machine.folder / f"{'-'.join(model)}.gguf"
                _, *arguments = self.generator.command(self.shapes[model], model[1], path)
                self.machine.program("seeded_model", *arguments, variables=self.variables, slowness=10).text()
                self.paths[model] = path
            return self.paths[model]
