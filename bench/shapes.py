#!/usr/bin/env python3
"""Writes a GGUF file with the shape of a model, in any family that aprhost runs, and seeded weights.

Speed depends on shapes and types, not on what the weights have learned. The program `seeded_model` does the
work with aprhost's own code for configs, quantization and GGUF. This needs only the standard library.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
CONFIGS = {path.stem: path for path in sorted((HERE / "configs").glob("*.json"))}


class ShapeError(Exception):
    pass


@dataclass(frozen=True)
class Shape:
    name: str
    config: str  # The text of a config.json.
    layers: int = 0  # To cut it to, rounded up so that the pattern of its layers is kept. Zero keeps all.

    @staticmethod
    def of(name: str) -> "Shape":
        """By a name in CONFIGS, which may end in ".N" for N layers, or by a config.json or its folder."""
        whole, _, layers = name.rpartition(".")
        if name in CONFIGS:
            return Shape(name, CONFIGS[name].read_text())
        if whole in CONFIGS and layers.isdecimal():
            return Shape(whole, CONFIGS[whole].read_text(), int(layers))
        path = Path(name, "config.json") if Path(name).is_dir() else Path(name)
        if not path.is_file():
            raise ShapeError(f"{name} is neither a config.json nor one of {', '.join(CONFIGS)}")
        try:
            config = json.loads(path.read_bytes())
        except ValueError as error:
            raise ShapeError(f"{path} is not JSON: {error}") from error
        if not isinstance(config, dict):
            raise ShapeError(f"{path} is not a JSON object")
        config.pop("quantization_config", None)  # The mix takes its place.
        title = path.absolute().parent.name if path.name == "config.json" else path.stem
        return Shape(title, json.dumps(config))

    def changed(self, **keys: Any) -> "Shape":
        return Shape(self.name, json.dumps(json.loads(self.config) | keys), self.layers)


@dataclass(frozen=True)
class Description:
    layers: int
    whole_layers: int
    vocabulary: int
    experts: int  # In each layer.
    chosen_experts: int
    weight_bytes: int
    dense_bytes: int  # The weights that every step reads: no experts, and no table that is only looked up.
    expert_bytes: int
    state_bytes: int  # Of the recurrent layers, for one sequence.
    caches: list[list[int]]  # For each layer with attention, its window or zero, and the bytes of a position.

    @property
    def is_cut(self) -> bool:
        return self.layers < self.whole_layers

    def step_bytes(self, length: int, sequences: int = 1) -> float:
        """The least that one step moves through memory, for sequences of this length."""
        used_share = 1 - (1 - self.chosen_experts / self.experts) ** sequences if self.experts else 0
        cached = sum(min(length, window or length) * size for window, size in self.caches)
        # A state is read and written.
        return self.dense_bytes + used_share * self.expert_bytes + sequences * (cached + 2 * self.state_bytes)


class Generator:
    def __init__(self, program: Path, variables: Mapping[str, str] | None = None) -> None:
        self.program, self.variables = program, variables or {}
        self.describe = functools.cache(self.run)

    def command(self, shape: Shape, mix: str, *output: str | Path) -> list[str | Path]:
        return [self.program, shape.config, str(shape.layers), mix, *output]

    def run(self, shape: Shape, mix: str, *output: str | Path) -> Description:
        command, environment = self.command(shape, mix, *output), {**os.environ, **self.variables}
        ended = subprocess.run(command, env=environment, capture_output=True, text=True)
        if ended.returncode != 0:
            raise ShapeError(f"{shape.name}: {ended.stderr.strip() or f'exit code {ended.returncode}'}")
        return Description(**json.loads(ended.stdout))

    def file_name(self, shape: Shape, mix: str) -> str:
        description = self.describe(shape, mix)
        return f"{shape.name}{f'.{description.layers}' if description.is_cut else ''}-{mix}.gguf"

    def write(self, shape: Shape, mix: str, path: Path, has_tokenizer: bool = False) -> Path:
        """The file gets its name when it is whole."""
        draft = path.with_name(f"{path.name}.{os.getpid()}.partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self.run(shape, mix, draft, *(["tokenizer"] if has_tokenizer else []))
            return draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("shape", help=f"a config.json, its folder, or one of {', '.join(CONFIGS)}")
    parser.add_argument("mix", help="a type of 'aprhost convert --quantize', such as q4_k_m, q8_0 or bf16")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layers", type=int, default=0, help="cut it to these; NAME.N means the same")
    parser.add_argument("--tokenizer", action="store_true", help="add a made-up one, for commands on text")
    parser.add_argument("--build", type=Path, default=HERE.parent / "build")
    arguments = parser.parse_args()
    if arguments.layers < 0:
        parser.error("--layers cannot be negative")
    generator, mix = Generator(arguments.build / "bench/seeded_model"), arguments.mix.lower()
    try:
        shape = Shape.of(arguments.shape)
        shape = Shape(shape.name, shape.config, arguments.layers or shape.layers)
        path = arguments.folder / generator.file_name(shape, mix)
        print(generator.write(shape, mix, path, arguments.tokenizer))
    except (ShapeError, OSError) as error:
        print(f"shapes.py: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
