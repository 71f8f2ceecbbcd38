"""Writes a GGUF file with the shape of a well-known model and seeded weights.

Speed depends on shapes and types, not on what the weights have learned. The files have no tokenizer, and
writing them needs only the standard library.

The weights are scaled so that each block adds about 1 to every value, and the embedding is as large as all
those additions together. So rounding errors do not grow with the depth, and tokens stay different enough to
spread over all the experts.
"""

import argparse
import functools
import math
import random
import struct
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Shape(NamedTuple):
    architecture: str
    layers: int
    width: int
    feed_forward: int  # Of one expert, if there are any.
    heads: int
    key_heads: int
    head_size: int  # In Gemma 4, a layer without a window has twice this.
    vocabulary: int
    is_tied: bool = True
    experts: int = 0
    chosen: int = 0
    delta_heads: int = 0  # Of the values of Gated DeltaNet.
    delta_key_heads: int = 16
    period: int = 1  # Of so many layers, the last has full attention. The others are recurrent or windowed.

    @property
    def is_gemma(self) -> bool:
        return self.architecture == "gemma4"

    @property
    def own_cache_layers(self) -> int:
        """The later layers of Gemma 4 read the caches of earlier ones, and have wider feed-forward blocks."""
        return min(self.layers, max(self.period, self.layers * 3 // 7)) if self.is_gemma else self.layers

    def is_recurrent(self, layer: int) -> bool:
        return self.delta_heads != 0 and (layer + 1) % self.period != 0

    def has_window(self, layer: int) -> bool:
        return self.is_gemma and (layer + 1) % self.period != 0

    def head_size_of(self, layer: int) -> int:
        return self.head_size * (2 if self.is_gemma and not self.has_window(layer) else 1)

    def feed_forward_of(self, layer: int) -> int:
        return self.feed_forward * (1 if layer < self.own_cache_layers else 2)


SHAPES = {
    "tiny": Shape("qwen2", 1, 256, 256, 4, 2, 64, 256),
    "small": Shape("qwen2", 4, 768, 2048, 6, 2, 128, 4096),
    "qwen2.5-1.5b": Shape("qwen2", 28, 1536, 8960, 12, 2, 128, 151936),
    "llama-3.2-1b": Shape("llama", 16, 2048, 8192, 32, 8, 64, 128256),
    "llama-3-8b": Shape("llama", 32, 4096, 14336, 32, 8, 128, 128256, is_tied=False),
    "qwen3-0.6b": Shape("qwen3", 28, 1024, 3072, 16, 8, 128, 151936),
    "qwen3-moe": Shape("qwen3moe", 6, 1024, 512, 16, 8, 128, 49152, False, experts=128, chosen=8),
    "qwen3-30b-a3b": Shape("qwen3moe", 48, 2048, 768, 32, 4, 128, 151936, False, experts=128, chosen=8),
    "qwen3.5-2b": Shape("qwen35", 24, 2048, 6144, 8, 2, 256, 248320, delta_heads=16, period=4),
    "gemma-4-e2b": Shape("gemma4", 35, 1536, 6144, 8, 1, 256, 262144, period=5),
}
DELTA_SIZE, DELTA_TAPS = 128, 4
GEMMA_WINDOW, GEMMA_LAYER_INPUT = 512, 256

# GGUF's number for the type, and the values and bytes of a block.
TYPES = {"f32": (0, 1, 4), "f16": (1, 1, 2), "q4_k": (12, 256, 144), "q6_k": (14, 256, 210)}
# "q4_k_m" has Q6_K for the output and for half the V and down matrices.
MIXES = {"f16": ("f16", "f16"), "q4_k_m": ("q4_k", "q6_k")}
POOL_VALUES = 256 * 4099
ALIGNMENT = 32
PEAKED = 2  # The deviation of attention scores and of the logits.


class Tensor(NamedTuple):
    name: str
    type: str
    extents: tuple[int, ...]  # The depth is the last.
    deviation: float
    mean: float = 0

    @property
    def size(self) -> int:
        _, values, block_bytes = TYPES[self.type]
        return math.prod(self.extents) // values * block_bytes


def matrix(module: str, kind: str, *extents: int, gain: float = 1) -> Tensor:
    """Its outputs are `gain` times as large as its inputs."""
    return Tensor(f"{module}.weight", kind, extents, gain / math.sqrt(extents[-1]))


def norm(module: str, width: int, gain: float = 1) -> Tensor:
    return Tensor(f"{module}.weight", "f32", (width,), gain / 10, gain)


@functools.cache
def pool(kind: str, deviation: float, mean: float) -> bytes:
    """Blocks that tensors are cut from."""
    generator = random.Random(0)
    if kind in ("f32", "f16"):
        code = "<f" if kind == "f32" else "<e"
        offsets = [generator.gauss(0, deviation) for _ in range(2048)]
        values = [struct.pack(code, mean + sign * offset) for offset in offsets for sign in (1, -1)]
        return b"".join(generator.choices(values, k=POOL_VALUES // (16 if mean else 1)))
    blocks = range(POOL_VALUES // 256)
    if kind == "q4_k":
        # Each group's minimum has the bits of its scale, which centres it.
        scales = struct.pack("<2e", deviation / 170, 7.5 * deviation / 170)
        return b"".join(
            scales
            + 2 * generator.randbytes(4)
            + bytes(17 * generator.randrange(16) for _ in range(4))
            + generator.randbytes(128)
            for _ in blocks
        )
    return b"".join(generator.randbytes(208) + struct.pack("<e", deviation / 1400) for _ in blocks)


def attention_of(shape: Shape, layer: int, usual: str, varied: str) -> list[Tensor]:
    size = shape.head_size_of(layer)
    query_width, key_width = shape.heads * size, shape.key_heads * size
    has_norms = shape.architecture not in ("llama", "qwen2")
    # In Qwen3.5 each query has a gate.
    gated_width = query_width * (2 if shape.delta_heads else 1)
    tensors = [matrix("attn_q", usual, gated_width, shape.width, gain=1 if has_norms else PEAKED)]
    if layer < shape.own_cache_layers:
        tensors += [matrix("attn_k", usual, key_width, shape.width)]
        tensors += [matrix("attn_v", varied, key_width, shape.width)]
        tensors += [norm("attn_k_norm", size)] if has_norms else []
    if shape.architecture == "qwen2":
        tensors += [
            Tensor(one.name.replace("weight", "bias"), "f32", one.extents[:1], 0.1) for one in tensors
        ]
    if has_norms:
        # Gemma 4 does not divide its scores by the root of the head size.
        tensors += [norm("attn_q_norm", size, PEAKED / math.sqrt(size) if shape.is_gemma else PEAKED)]
    return [*tensors, matrix("attn_output", usual, shape.width, query_width, gain=1.5)]


def delta_of(shape: Shape, usual: str, varied: str) -> list[Tensor]:
    value_width = shape.delta_heads * DELTA_SIZE
    mixed_width = 2 * shape.delta_key_heads * DELTA_SIZE + value_width
    return [
        matrix("attn_qkv", varied, mixed_width, shape.width),
        matrix("attn_gate", usual, value_width, shape.width),
        matrix("ssm_alpha", usual, shape.delta_heads, shape.width),
        matrix("ssm_beta", usual, shape.delta_heads, shape.width),
        Tensor("ssm_dt.bias", "f32", (shape.delta_heads,), 0.1),
        Tensor("ssm_a", "f32", (shape.delta_heads,), 0.002, -0.01),  # A state lasts about 100 tokens.
        matrix("ssm_conv1d", "f32", mixed_width, DELTA_TAPS),
        norm("ssm_norm", DELTA_SIZE),
        matrix("ssm_out", usual, shape.width, value_width),
    ]


def feed_forward_of(shape: Shape, layer: int, usual: str, varied: str) -> list[Tensor]:
    suffix, stack = ("_exps", (shape.experts,)) if shape.experts else ("", ())
    inner = shape.feed_forward_of(layer)
    tensors = [
        norm("post_attention_norm" if shape.delta_heads else "ffn_norm", shape.width),
        matrix(f"ffn_gate{suffix}", usual, *stack, inner, shape.width),
        matrix(f"ffn_up{suffix}", usual, *stack, inner, shape.width),
        matrix(f"ffn_down{suffix}", varied, *stack, shape.width, inner, gain=1.5),
    ]
    if shape.experts:
        # The last expert to be chosen gets a small share, since rounding may choose another.
        tensors.append(matrix("ffn_gate_inp", "f32", shape.experts, shape.width, gain=3))
    if shape.is_gemma:
        tensors += [
            *(
                norm(module, shape.width, 0.8)
                for module in ("post_attention_norm", "post_ffw_norm", "post_norm")
            ),
            matrix("inp_gate", usual, GEMMA_LAYER_INPUT, shape.width),
            matrix("proj", usual, shape.width, GEMMA_LAYER_INPUT),
            Tensor("layer_output_scale.weight", "f32", (1,), 0.01, 1),
        ]
    return tensors


def tensors_of(shape: Shape, mix: str) -> list[Tensor]:
    usual, finer = MIXES[mix]
    table = (shape.vocabulary, shape.width)
    # Gemma multiplies its embedding by the root of the width.
    gain = math.sqrt(2 * shape.layers * (1 if shape.is_gemma else shape.width))
    tensors = [
        matrix("token_embd", finer if shape.is_tied else usual, *table, gain=gain),
        norm("output_norm", shape.width, PEAKED / gain if shape.is_tied else PEAKED),
    ]
    if not shape.is_tied:
        tensors.append(matrix("output", finer, *table))
    if shape.is_gemma:
        all_layers = shape.layers * GEMMA_LAYER_INPUT
        tensors += [
            matrix("per_layer_token_embd", usual, shape.vocabulary, all_layers, gain=math.sqrt(shape.layers)),
            matrix("per_layer_model_proj", usual, all_layers, shape.width),
            norm("per_layer_proj_norm", GEMMA_LAYER_INPUT),
        ]
    for layer in range(shape.layers):
        types = usual, (usual if layer % 2 else finer)
        mixer = delta_of(shape, *types) if shape.is_recurrent(layer) else attention_of(shape, layer, *types)
        for tensor in [norm("attn_norm", shape.width), *mixer, *feed_forward_of(shape, layer, *types)]:
            tensors.append(tensor._replace(name=f"blk.{layer}.{tensor.name}"))
    return tensors


def settings_of(shape: Shape) -> dict[str, int | float | list[int]]:
    settings: dict[str, int | float | list[int]] = {
        "block_count": shape.layers,
        "context_length": 32768,
        "embedding_length": shape.width,
        "feed_forward_length": shape.feed_forward,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.key_heads,
        "attention.key_length": shape.head_size,
        "attention.value_length": shape.head_size,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e6,
        "vocab_size": shape.vocabulary,
    }
    if shape.experts:
        settings |= {
            "expert_count": shape.experts,
            "expert_used_count": shape.chosen,
            "expert_feed_forward_length": shape.feed_forward,
        }
    if shape.delta_heads:
        settings |= {
            "rope.freq_base": 1e7,
            "rope.dimension_count": shape.head_size // 4,
            "full_attention_interval": shape.period,
            "ssm.conv_kernel": DELTA_TAPS,
            "ssm.group_count": shape.delta_key_heads,
            "ssm.state_size": DELTA_SIZE,
            "ssm.time_step_rank": shape.delta_heads,
            "ssm.inner_size": shape.delta_heads * DELTA_SIZE,
        }
    if shape.is_gemma:
        settings |= {
            "feed_forward_length": [shape.feed_forward_of(layer) for layer in range(shape.layers)],
            "attention.key_length": 2 * shape.head_size,
            "attention.value_length": 2 * shape.head_size,
            "attention.key_length_swa": shape.head_size,
            "attention.sliding_window": GEMMA_WINDOW,
            "attention.sliding_window_pattern": shape.period,
            "attention.shared_kv_layers": shape.layers - shape.own_cache_layers,
            "embedding_length_per_layer_input": GEMMA_LAYER_INPUT,
            "final_logit_softcapping": 30.0,
        }
    return settings


def encoded(value: str | int | float | list[int]) -> bytes:
    """With GGUF's number for its type."""
    if isinstance(value, str):
        return struct.pack("<I", 8) + text(value)
    if isinstance(value, list):
        return struct.pack(f"<IIQ{len(value)}i", 9, 5, len(value), *value)
    return struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)


def text(string: str) -> bytes:
    return struct.pack("<Q", len(string)) + string.encode()


def header(shape: Shape, tensors: list[Tensor]) -> bytes:
    settings = settings_of(shape)
    out = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(settings) + 2)
    out += text("general.architecture") + encoded(shape.architecture)
    out += text("tokenizer.ggml.model") + encoded("none")  # llama.cpp asks for it.
    for key, value in settings.items():
        out += text(f"{shape.architecture}.{key}") + encoded(value)
    offset = 0
    for tensor in tensors:
        extents = tensor.extents[::-1]
        out += text(tensor.name)
        out += struct.pack(f"<I{len(extents)}QIQ", len(extents), *extents, TYPES[tensor.type][0], offset)
        offset += tensor.size + -tensor.size % ALIGNMENT
    return out + bytes(-len(out) % ALIGNMENT)


def write_shape(path: Path, shape: Shape, mix: str, before_tensor: Callable[[], None] = lambda: None) -> Path:
    tensors = tensors_of(shape, mix)
    generator = random.Random(1)
    with path.open("wb") as file:
        file.write(header(shape, tensors))
        for tensor in tensors:
            before_tensor()
            blocks = memoryview(pool(tensor.type, tensor.deviation, tensor.mean))
            block_bytes, left = TYPES[tensor.type][2], tensor.size
            while left:
                start = generator.randrange(len(blocks) // block_bytes) * block_bytes
                left -= file.write(blocks[start : start + left])
            file.write(bytes(-tensor.size % ALIGNMENT))
    return path


def shape_of(name: str) -> Shape:
    """A name such as "llama-3-8b.4" is a shape cut to its first layers."""
    whole, _, layers = name.rpartition(".")
    return SHAPES[name] if name in SHAPES else SHAPES[whole]._replace(layers=int(layers))


def write(folder: Path, name: str, mix: str) -> Path:
    return write_shape(folder / f"{name}-{mix}.gguf", shape_of(name), mix)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("shape", help=f"{', '.join(SHAPES)}; with .N after it, only N layers")
    parser.add_argument("mix", choices=MIXES)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    print(write(arguments.folder, arguments.shape, arguments.mix))
