"""A conversion neither loses weights that are tiny nor passes on ones that are not finite."""

import gguf
import numpy as np
import pytest
from support import files, logits
from support.tiny import tiny_tensors, write_tiny

Type = gguf.GGMLQuantizationType
IDS = [1, 40, 299, 7, 150, 33]
DOWN, UP = (f"model.layers.0.mlp.{name}_proj.weight" for name in ["down", "up"])


@pytest.fixture(scope="module")
def lopsided(tmp_path_factory):
    """Computes what it would without the two factors. Gives the folder, and the logits of transformers."""
    tensors = {name: values / 2 for name, values in tiny_tensors().items()}
    tensors[UP] *= 2**22
    tensors[DOWN] /= 2**22
    tensors["model.layers.0.post_attention_layernorm.weight"] *= 8
    folder = write_tiny(tmp_path_factory.mktemp("lopsided") / "model", tensors)
    return folder, logits.oracle(logits.load_oracle(folder), IDS)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_tiny_matrix_survives_quantizing_while_loading(aprhost, lopsided, backend):
    folder, expected = lopsided
    actual = logits.trace(aprhost, folder, IDS, "--quantize", "q8_0", "--backend", backend)
    assert logits.mean_kl(expected, actual) < 1e-3


@pytest.mark.parametrize("kind", ["f16", "q8_0", "q4_0", "q4_k_m", "q2_k", "iq4_xs"])
def test_only_a_tensor_that_would_underflow_keeps_its_type(aprhost, tmp_path, kind):
    normal = np.random.default_rng(0).standard_normal((64, 256), np.float32)
    late = normal * np.where(np.arange(64) < 63, np.float32(1e-9), np.float32(1))[:, None]
    arrays = {
        "tiny": normal * 1e-6,
        "least": normal * 1e-41,
        "small": normal * 1e-4,
        "late": late,
        "zeros": normal * 0,
    }
    arrays = {f"{name}.weight": values for name, values in arrays.items()}
    source = files.write_gguf(tmp_path / "in.gguf", arrays)
    result = aprhost("convert", source, tmp_path / "out.gguf", "--weights-only", "--quantize", kind)
    assert "2 tensors: not changed, as the values are too small" in result.stderr
    kept = {
        name: data
        for name, (stored, _, data) in files.stored_tensors(tmp_path / "out.gguf").items()
        if stored == "F32"
    }
    assert kept == {name: arrays[name].tobytes() for name in ["tiny.weight", "least.weight"]}


@pytest.fixture(scope="module")
def wide(aprhost, tmp_path_factory):
    root = tmp_path_factory.mktemp("wide")
    aprhost("convert", write_tiny(root / "model", tiny_tensors(width=256)), root / "m.gguf")
    return root / "m.gguf"


@pytest.mark.parametrize(
    "kind",
    ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"],
)
def test_blocks_are_refused_exactly_if_they_are_not_finite(aprhost, wide, tmp_path, kind):
    stored = Type[kind]
    sound = files.random_blocks(stored, 64, 256)

    def convert(blocks, status):
        tensors = {"blk.0.ffn_up.weight": (blocks, stored)}
        source = files.rewrite_gguf(wide, tmp_path / "in.gguf", {"aprhost.hashes": None}, tensors)
        return aprhost("convert", source, tmp_path / "out.apr", "--force", status=status).stderr

    convert(sound, 0)
    # The `gguf` package tells which two bytes of the row's last block are a scale.
    refused = 0
    for place in range(-gguf.GGML_QUANT_SIZES[stored][1], 0, 2):
        blocks = sound.copy()
        blocks[63, place], blocks[63, place + 1] = 0, [0x7E, 0xFC][refused % 2]
        with np.errstate(all="ignore"):
            if np.isfinite(gguf.dequantize(blocks[63], stored)).all():
                continue
        refused += 1
        message = convert(blocks, 5)
        assert "'blk.0.ffn_up.weight' of the source is not finite" in message and "row 63" in message
    assert refused


def test_an_encoder_beside_the_text_model_may_hold_infinity(aprhost, tmp_path):
    """Gemma 4's encoders start with such bounds."""
    bound = {"audio_tower.layers.0.input_max": np.array(np.inf, np.float32)}
    aprhost("convert", write_tiny(tmp_path / "model", tiny_tensors() | bound), tmp_path / "m.safetensors")
