"""Sound models with many zeros are not taken for damaged ones, at the row lengths of real models."""

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file
from support.files import write_gguf

Type = gguf.GGMLQuantizationType
SHAPE = (384, 4096)


def dead_rows(values, random, count=8):
    for row in random.integers(0, len(values), len(values) // count // 4):
        values[row : row + count] = 0
    return values


def two_of_four(values, random):
    groups = values.reshape(-1, 4)
    np.put_along_axis(groups, np.argsort(np.abs(groups))[:, :2], 0, axis=1)
    return dead_rows(values, random)


def one_threshold_for_uneven_rows(values, random):
    """Magnitude pruning leaves weak rows with a few values, or with none."""
    values *= 10 ** random.uniform(-1, 0.5, (len(values), 1))
    values[np.abs(values) < 1] = 0
    return dead_rows(values, random)


def one_in_a_thousand(values, random):
    return values * (random.random(values.shape) < 0.001) + 0


def square_blocks(values, random):
    mask = random.random((len(values) // 32, values.shape[1] // 32)) < 0.1
    mask[::3] = False
    return np.where(np.kron(mask, np.ones((32, 32), bool)), values, 0)


def dead_heads(values, random):
    values[:, :640] = values[:, -1280:] = 0
    return dead_rows(values, random, 64)


def identity(values, random):
    return np.eye(*values.shape)


def dead_experts(values, random):
    stack = values.reshape(8, -1, values.shape[1])
    stack[[0, 3, 4, 7]] = 0
    return stack


def untrained_rows(values, random):
    """As in Llama 3's embedding. Their scales round to zero, but their codes do not."""
    values[100:200] *= 1e-21
    return dead_rows(values, random)


PATTERNS = [
    two_of_four,
    one_threshold_for_uneven_rows,
    one_in_a_thousand,
    square_blocks,
    dead_heads,
    identity,
    dead_experts,
    untrained_rows,
]


def make(pattern):
    random = np.random.default_rng(3)
    return pattern(random.standard_normal(SHAPE, np.float32), random).astype(np.float32)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_pruned_and_empty_parts_are_no_holes(aprhost, tmp_path, pattern):
    values = make(pattern)
    kinds = [Type.F32, Type.BF16, Type.Q8_0, Type.Q4_1]
    model = write_gguf(
        tmp_path / "m.gguf", {kind.name: (gguf.quantize(values, kind), kind) for kind in kinds}
    )
    aprhost("tensors", model, "--stats")


@pytest.mark.slow
@pytest.mark.parametrize("pattern", PATTERNS)
def test_nor_are_they_in_the_k_types(aprhost, tmp_path, pattern):
    kinds = ["q2_k", "q4_k", "q6_k"]
    source = write_gguf(tmp_path / "m.gguf", {f"{kind}.weight": make(pattern) for kind in kinds})
    stage = "quantize:type=q4_k" + "".join(f",tensor={kind}.*={kind}" for kind in kinds)
    aprhost("convert", source, tmp_path / "k.gguf", "--weights-only", "--stage", stage)
    aprhost("tensors", tmp_path / "k.gguf", "--stats")


def test_a_hole_in_a_pruned_matrix_is_still_found(aprhost, tmp_path):
    values = make(two_of_four)
    row = np.flatnonzero(values.any(axis=1))[20]
    values.reshape(-1)[row * SHAPE[1] + 2000 :][:20_000] = 0
    model = write_gguf(tmp_path / "m.gguf", {"w": values})
    assert "there is a hole" in aprhost.refusal("tensors", model, "--stats", status=5)


def test_a_padded_embedding_may_precede_a_layer_that_starts_at_zero(aprhost, tmp_path):
    """Gemma stores a norm less one, so a new layer's norms are zeros, as its last matrices may be."""
    weights = np.random.default_rng(0).standard_normal((512, 256), np.float32)
    tensors = {
        "model.embed_tokens.weight": np.pad(weights, [(0, 64), (0, 0)]),
        "model.layers.0.input_layernorm.weight": np.zeros(256, np.float32),
        "model.layers.0.mlp.down_proj.weight": np.zeros_like(weights),
        "model.layers.0.mlp.gate_proj.weight": weights,
    }
    save_file(tensors, tmp_path / "m.safetensors")
    aprhost("tensors", tmp_path / "m.safetensors", "--stats")
