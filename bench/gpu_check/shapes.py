"""GGUF files with the shapes of well-known models and seeded weights, from the standard library alone.

Speed depends on shapes and types, not on what the weights have learned. The files have no tokenizer.
"""

import functools
import random
import struct
from pathlib import Path
from typing import NamedTuple


class Shape(NamedTuple):
    architecture: str
    layers: int
    width: int
    feed_forward: int
    heads: int
    key_heads: int
    vocabulary: int


SHAPES = {
    "tiny": Shape("qwen2", 1, 256, 256, 4, 2, 256),
    "small": Shape("qwen2", 4, 768, 2048, 6, 2, 4096),
    "qwen2.5-1.5b": Shape("qwen2", 28, 1536, 8960, 12, 2, 151936),
    "llama-3.2-1b": Shape("llama", 16, 2048, 8192, 32, 8, 128256),
}

# GGUF's number for the type, and the values and bytes of a block.
TYPES = {
    "f32": (0, 1, 4),
    "bias": (0, 1, 4),
    "f16": (1, 1, 2),
    "q4_k": (12, 256, 144),
    "q6_k": (14, 256, 210),
}
POOL_VALUES = 256 * 4099
DEVIATION = 0.03
ALIGNMENT = 32


class Tensor(NamedTuple):
    name: str
    type: str
    rows: int
    columns: int

    @property
    def size(self) -> int:
        _, values, block_bytes = TYPES[self.type]
        return self.rows * self.columns // values * block_bytes


@functools.cache
def pool(kind: str) -> bytes:
    """Blocks that tensors are cut from. Norms ("f32") are near 1, and the rest near 0."""
    generator = random.Random(0)
    if kind in ("f32", "bias"):
        return struct.pack("<65536f", *(generator.gauss(kind == "f32", 0.1) for _ in range(65536)))
    if kind == "f16":
        return struct.pack(f"<{POOL_VALUES}e", *(generator.gauss(0, DEVIATION) for _ in range(POOL_VALUES)))
    blocks = range(POOL_VALUES // 256)
    if kind == "q4_k":
        scales = struct.pack("<2e", DEVIATION / 260, 7.5 * DEVIATION / 260)
        return b"".join(scales + generator.randbytes(140) for _ in blocks)
    return b"".join(generator.randbytes(208) + struct.pack("<e", DEVIATION / 1400) for _ in blocks)


def tensors_of(shape: Shape, mix: str) -> list[Tensor]:
    """`mix` is "f16", or "q4_k_m": Q4_K, with Q6_K for the embedding and half the V and down matrices."""
    usual, finer = ("f16", "f16") if mix == "f16" else ("q4_k", "q6_k")
    width, key_width = shape.width, shape.width // shape.heads * shape.key_heads
    tensors = [
        Tensor("token_embd.weight", finer, shape.vocabulary, width),
        Tensor("output_norm.weight", "f32", 1, width),
    ]
    for layer in range(shape.layers):
        varied = usual if layer % 2 else finer
        for name, kind, rows, columns in [
            ("attn_norm", "f32", 1, width),
            ("attn_q", usual, width, width),
            ("attn_k", usual, key_width, width),
            ("attn_v", varied, key_width, width),
            ("attn_output", usual, width, width),
            ("ffn_norm", "f32", 1, width),
            ("ffn_gate", usual, shape.feed_forward, width),
            ("ffn_up", usual, shape.feed_forward, width),
            ("ffn_down", varied, width, shape.feed_forward),
        ]:
            tensors.append(Tensor(f"blk.{layer}.{name}.weight", kind, rows, columns))
            if shape.architecture == "qwen2" and name in ("attn_q", "attn_k", "attn_v"):
                tensors.append(Tensor(f"blk.{layer}.{name}.bias", "bias", 1, rows))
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
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e6,
        "vocab_size": shape.vocabulary,
    }
    out = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(settings) + 2)
    out += text("general.architecture") + struct.pack("<I", 8) + text(shape.architecture)
    out += text("tokenizer.ggml.model") + struct.pack("<I", 8) + text("none")  # llama.cpp asks for it.
    for key, value in settings.items():
        out += text(f"{shape.architecture}.{key}")
        out += struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)
    offset = 0
    for tensor in tensors:
        extents = [tensor.columns] if tensor.rows == 1 else [tensor.columns, tensor.rows]
        out += text(tensor.name)
        out += struct.pack(f"<I{len(extents)}QIQ", len(extents), *extents, TYPES[tensor.type][0], offset)
        offset += tensor.size + -tensor.size % ALIGNMENT
    return out + bytes(-len(out) % ALIGNMENT)


def write(folder: Path, name: str, mix: str) -> Path:
    tensors = tensors_of(SHAPES[name], mix)
    generator = random.Random(1)
    path = folder / f"{name}-{mix}.gguf"
    with path.open("wb") as file:
        file.write(header(SHAPES[name], tensors))
        for tensor in tensors:
            blocks, block_bytes = memoryview(pool(tensor.type)), TYPES[tensor.type][2]
            left = tensor.size
            while left:
                start = generator.randrange(len(blocks) // block_bytes) * block_bytes
                left -= file.write(blocks[start : start + left])
            file.write(bytes(-tensor.size % ALIGNMENT))
    return path
