"""GGUF files with the shapes of well-known models and seeded weights, from the standard library alone.

Speed depends on shapes and types, not on what the weights have learned. The files have no tokenizer.
"""

import argparse
import functools
import math
import random
import struct
from pathlib import Path
from typing import NamedTuple


class Shape(NamedTuple):
    architecture: str
    layers: int
    width: int
    feed_forward: int  # Of one expert, if there are any.
    heads: int
    key_heads: int
    head_size: int
    vocabulary: int
    is_tied: bool = True
    experts: int = 0
    chosen: int = 0
    delta_heads: int = 0  # Of the values of Gated DeltaNet, which has three layers in four.


SHAPES = {
    "tiny": Shape("qwen2", 1, 256, 256, 4, 2, 64, 256),
    "small": Shape("qwen2", 4, 768, 2048, 6, 2, 128, 4096),
    "qwen2.5-1.5b": Shape("qwen2", 28, 1536, 8960, 12, 2, 128, 151936),
    "llama-3.2-1b": Shape("llama", 16, 2048, 8192, 32, 8, 64, 128256),
    "llama-3-8b": Shape("llama", 32, 4096, 14336, 32, 8, 128, 128256, is_tied=False),
    "qwen3-30b-a3b": Shape("qwen3moe", 48, 2048, 768, 32, 4, 128, 151936, False, experts=128, chosen=8),
    "qwen3.5-2b": Shape("qwen35", 24, 2048, 6144, 8, 2, 256, 248320, delta_heads=16),
}
DELTA_KEY_HEADS, DELTA_SIZE, DELTA_TAPS, DELTA_PERIOD = 16, 128, 4, 4

# GGUF's number for the type, and the values and bytes of a block.
TYPES = {
    "f32": (0, 1, 4),
    "bias": (0, 1, 4),
    "rate": (0, 1, 4),
    "f16": (1, 1, 2),
    "q4_k": (12, 256, 144),
    "q6_k": (14, 256, 210),
}
MEANS = {"f32": 1, "bias": 0, "rate": -0.5}
POOL_VALUES = 256 * 4099
DEVIATION = 0.03
ALIGNMENT = 32


class Tensor(NamedTuple):
    name: str
    type: str
    extents: tuple[int, ...]  # The depth is the last.

    @property
    def size(self) -> int:
        _, values, block_bytes = TYPES[self.type]
        return math.prod(self.extents) // values * block_bytes


@functools.cache
def pool(kind: str) -> bytes:
    """Blocks that tensors are cut from. Norms ("f32") are near 1, rates near -0.5, and the rest near 0."""
    generator = random.Random(0)
    if kind in MEANS:
        return struct.pack("<65536f", *(generator.gauss(MEANS[kind], 0.1) for _ in range(65536)))
    if kind == "f16":
        return struct.pack(f"<{POOL_VALUES}e", *(generator.gauss(0, DEVIATION) for _ in range(POOL_VALUES)))
    blocks = range(POOL_VALUES // 256)
    if kind == "q4_k":
        # Each group's minimum has the bits of its scale, which centres it.
        scales = struct.pack("<2e", DEVIATION / 170, 7.5 * DEVIATION / 170)
        return b"".join(
            scales
            + 2 * generator.randbytes(4)
            + bytes(17 * generator.randrange(16) for _ in range(4))
            + generator.randbytes(128)
            for _ in blocks
        )
    return b"".join(generator.randbytes(208) + struct.pack("<e", DEVIATION / 1400) for _ in blocks)


def attention_of(shape: Shape, usual: str, varied: str) -> list[Tensor]:
    query_width, key_width = shape.heads * shape.head_size, shape.key_heads * shape.head_size
    tensors = [
        # In Qwen3.5 each query has a gate.
        Tensor("attn_q.weight", usual, (query_width * (2 if shape.delta_heads else 1), shape.width)),
        Tensor("attn_k.weight", usual, (key_width, shape.width)),
        Tensor("attn_v.weight", varied, (key_width, shape.width)),
        Tensor("attn_output.weight", usual, (shape.width, query_width)),
    ]
    if shape.architecture == "qwen2":
        tensors += [
            Tensor(one.name.replace("weight", "bias"), "bias", one.extents[:1]) for one in tensors[:3]
        ]
    if shape.architecture.startswith("qwen3"):
        tensors += [Tensor(f"attn_{name}_norm.weight", "f32", (shape.head_size,)) for name in "qk"]
    return tensors


def delta_of(shape: Shape, usual: str, varied: str) -> list[Tensor]:
    value_width = shape.delta_heads * DELTA_SIZE
    mixed_width = 2 * DELTA_KEY_HEADS * DELTA_SIZE + value_width
    return [
        Tensor("attn_qkv.weight", varied, (mixed_width, shape.width)),
        Tensor("attn_gate.weight", usual, (value_width, shape.width)),
        Tensor("ssm_alpha.weight", usual, (shape.delta_heads, shape.width)),
        Tensor("ssm_beta.weight", usual, (shape.delta_heads, shape.width)),
        Tensor("ssm_dt.bias", "bias", (shape.delta_heads,)),
        Tensor("ssm_a", "rate", (shape.delta_heads,)),
        Tensor("ssm_conv1d.weight", "bias", (mixed_width, DELTA_TAPS)),
        Tensor("ssm_norm.weight", "f32", (DELTA_SIZE,)),
        Tensor("ssm_out.weight", usual, (shape.width, value_width)),
    ]


def feed_forward_of(shape: Shape, usual: str, varied: str) -> list[Tensor]:
    suffix, stack = ("_exps", (shape.experts,)) if shape.experts else ("", ())
    tensors = [
        Tensor(
            "post_attention_norm.weight" if shape.delta_heads else "ffn_norm.weight", "f32", (shape.width,)
        ),
        Tensor(f"ffn_gate{suffix}.weight", usual, (*stack, shape.feed_forward, shape.width)),
        Tensor(f"ffn_up{suffix}.weight", usual, (*stack, shape.feed_forward, shape.width)),
        Tensor(f"ffn_down{suffix}.weight", varied, (*stack, shape.width, shape.feed_forward)),
    ]
    if shape.experts:
        tensors.append(Tensor("ffn_gate_inp.weight", "bias", (shape.experts, shape.width)))
    return tensors


def tensors_of(shape: Shape, mix: str) -> list[Tensor]:
    """`mix` is "f16", or "q4_k_m": Q4_K, with Q6_K for the output and half the V and down matrices."""
    usual, finer = ("f16", "f16") if mix == "f16" else ("q4_k", "q6_k")
    table = (shape.vocabulary, shape.width)
    tensors = [
        Tensor("token_embd.weight", finer if shape.is_tied else usual, table),
        Tensor("output_norm.weight", "f32", (shape.width,)),
    ]
    if not shape.is_tied:
        tensors.append(Tensor("output.weight", finer, table))
    for layer in range(shape.layers):
        varied = usual if layer % 2 else finer
        mixer_of = delta_of if shape.delta_heads and (layer + 1) % DELTA_PERIOD else attention_of
        for tensor in [
            Tensor("attn_norm.weight", "f32", (shape.width,)),
            *mixer_of(shape, usual, varied),
            *feed_forward_of(shape, usual, varied),
        ]:
            tensors.append(tensor._replace(name=f"blk.{layer}.{tensor.name}"))
    return tensors


def text(string: str) -> bytes:
    return struct.pack("<Q", len(string)) + string.encode()


def header(shape: Shape, tensors: list[Tensor]) -> bytes:
    settings = {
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
            "full_attention_interval": DELTA_PERIOD,
            "ssm.conv_kernel": DELTA_TAPS,
            "ssm.group_count": DELTA_KEY_HEADS,
            "ssm.state_size": DELTA_SIZE,
            "ssm.time_step_rank": shape.delta_heads,
            "ssm.inner_size": shape.delta_heads * DELTA_SIZE,
        }
    out = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(settings) + 2)
    out += text("general.architecture") + struct.pack("<I", 8) + text(shape.architecture)
    out += text("tokenizer.ggml.model") + struct.pack("<I", 8) + text("none")  # llama.cpp asks for it.
    for key, value in settings.items():
        out += text(f"{shape.architecture}.{key}")
        out += struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)
    offset = 0
    for tensor in tensors:
        extents = tensor.extents[::-1]
        out += text(tensor.name)
        out += struct.pack(f"<I{len(extents)}QIQ", len(extents), *extents, TYPES[tensor.type][0], offset)
        offset += tensor.size + -tensor.size % ALIGNMENT
    return out + bytes(-len(out) % ALIGNMENT)


def write(folder: Path, name: str, mix: str) -> Path:
    """A name such as "llama-3-8b.4" is a shape cut to its first layers."""
    whole, _, layers = name.rpartition(".")
    shape = SHAPES[name] if name in SHAPES else SHAPES[whole]._replace(layers=int(layers))
    tensors = tensors_of(shape, mix)
    generator = random.Random(1)
    path = folder / f"{name}-{mix}.gguf"
    with path.open("wb") as file:
        file.write(header(shape, tensors))
        for tensor in tensors:
            blocks, block_bytes = memoryview(pool(tensor.type)), TYPES[tensor.type][2]
            left = tensor.size
            while left:
                start = generator.randrange(len(blocks) // block_bytes) * block_bytes
                left -= file.write(blocks[start : start + left])
            file.write(bytes(-tensor.size % ALIGNMENT))
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", help=f"{', '.join(SHAPES)}; with .N after it, only N layers")
    parser.add_argument("mix", choices=["f16", "q4_k_m"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    print(write(arguments.folder, arguments.shape, arguments.mix))
