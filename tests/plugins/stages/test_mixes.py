"""Which tensor gets which type."""

import gguf
import numpy as np
import pytest
from support.llama_cpp import quantize
from support.logits import mean_kl, trace
from support.seeded import make_model, write_gguf

MIXES = "q2_k q3_k_s q3_k_m q3_k_l iq4_xs iq4_nl q4_0 q4_1 q4_k_s q4_k_m q5_0 q5_1 q5_k_s q5_k_m q6_k q8_0"
PARTS = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down"]


def weights(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def model(layers, width=256, tied=True):
    arrays = {"token_embd.weight": weights(4, width), "position_embd.weight": weights(4, width)}
    for layer in range(layers):
        arrays |= {f"blk.{layer}.{part}.weight": weights(2, width) for part in PARTS}
        arrays[f"blk.{layer}.attn_norm.weight"] = weights(width)
    return arrays | ({} if tied else {"output.weight": weights(4, width)})


def layers_with(result, part, kind):
    return [int(name.split(".")[1]) for name, t in result.types.items() if f".{part}." in name and t == kind]


def test_q4_k_m_favours_the_layers_that_llama_quantize_does(convert):
    source = model(30)
    result = convert(source, "--quantize", "Q4_K_M")
    # As in llama-quantize's Q4_K_M of SmolLM2-135M, which has 30 layers.
    favoured = [0, 1, 2, 5, 8, 11, 14, 17, 20, 23, 26, 27, 28, 29]
    assert layers_with(result, "ffn_down", "q6_k") == layers_with(result, "attn_v", "q6_k") == favoured
    assert layers_with(result, "attn_q", "q4_k") == list(range(30))
    assert result.types["token_embd.weight"] == "q6_k"
    for name in ("position_embd.weight", "blk.0.attn_norm.weight"):
        assert result.stored[name] == source[name].tobytes()
    assert result.fields["general.file_type"].contents() == gguf.LlamaFileType.MOSTLY_Q4_K_M
    assert result.fields["general.quantization_version"].contents() == gguf.GGML_QUANT_VERSION


def test_an_embedding_that_is_not_the_output_gets_the_plain_type(convert):
    types = convert(model(1, tied=False), "--quantize", "q4_k").types
    assert (types["token_embd.weight"], types["output.weight"]) == ("q4_k", "q6_k")


@pytest.mark.parametrize("width", [256, 96])
def test_the_output_matrix_is_most_exact_where_the_last_norm_is_largest(convert, width):
    x, gains = weights(512, width), np.ones(width, np.float32)
    gains[37] = 17
    result = convert({"token_embd.weight": x, "output_norm.weight": gains}, "--quantize", "q4_k_m")
    squares = np.mean((result.values("token_embd.weight") - x) ** 2, axis=0)
    assert squares[37] < np.delete(squares, 37).min() / 2


def test_rows_of_896_fall_back_and_the_real_types_and_bits_are_reported(convert):
    result = convert(model(8, width=896), "--stage", "quantize:type=q4_k_m,tensor=token_embd*=q4_k")
    assert result.types["token_embd.weight"] == result.types["blk.0.attn_q.weight"] == "q5_0"
    assert result.types["blk.0.ffn_down.weight"] == "q8_0"
    bits = 8 * sum(t.n_bytes for t in result.tensors) / sum(t.n_elements for t in result.tensors)
    assert f"{round(bits, 2):g} bits per weight; tensors: 9 f32, 41 q5_0, 8 q8_0" in result.report
    assert "41 tensors: q5_0 in place of q4_k, as a row of 896 is not a multiple of 256" in result.report


@pytest.mark.parametrize(
    ("mix", "width", "expected"),
    [("q2_k", 96, "q4_0"), ("q5_k_s", 96, "q5_1"), ("iq4_xs", 96, "iq4_nl"), ("q4_k_m", 50, "f16")],
)
def test_fallbacks(convert, mix, width, expected):
    assert convert({"x.weight": weights(2, width)}, "--quantize", mix).types == {"x.weight": expected}


def test_quantizing_twice_is_pointed_out_and_the_same_type_is_left_alone(convert):
    kind = gguf.GGMLQuantizationType.Q8_0
    source = {"x.weight": (gguf.quantize(weights(2, 256), kind), kind)}
    assert "a second time" in convert(source, "--quantize", "q4_0").report
    assert convert(source, "--quantize", "q8_0").stored["x.weight"] == source["x.weight"][0].tobytes()
    assert convert(source, "--stage", "quantize:type=q4_0,requantize=false").types == {"x.weight": "q8_0"}


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        ("quantize", "'type' is needed"),
        ("quantize:type=q7", "the types are q2_k"),
        ("quantize:type=q4_0,bits=3", "unknown option 'bits'"),
        ("quantize:type=q4_0,pure=maybe", "true or false"),
        ("quantize:type=q4_0,tensor=q8_0", "PATTERN=TYPE"),
        ("quantize:type=q4_0,tensor=y*=q8_0", "named like 'y*'"),
        ("cast:type=q4_0", "f32, f16 or bf16"),
        ("cast:tensors=y*", "named like 'y*'"),
        ("shrink", "installed stage plugins"),
    ],
)
def test_bad_options_are_refused(convert, stage, words):
    assert words in convert({"x.weight": weights(2, 256)}, "--stage", stage, status=2)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])
def test_quantizing_while_loading_gives_the_logits_of_the_converted_file(
    aprhost, seeded, tmp_path, architecture
):
    source, ids = seeded(architecture), list(range(3, 19))
    aprhost("convert", source.folder, tmp_path / "q.gguf", "--quantize", "q4_k_m")
    expected = trace(aprhost, tmp_path / "q.gguf", ids)
    for path in (source.folder, source.gguf):
        assert np.array_equal(trace(aprhost, path, ids, "--quantize", "q4_k_m"), expected)
    exact = trace(aprhost, source.gguf, ids)
    assert (
        0 < mean_kl(exact, trace(aprhost, source.gguf, ids, "--quantize", "q8_0")) < mean_kl(exact, expected)
    )


def test_run_reports_what_it_quantized(aprhost, seeded):
    assert (
        "bits per weight"
        in aprhost("run", seeded("qwen2").gguf, "-p", "a", "-n", 1, "--quantize", "q8_0").stderr
    )
    assert "the types are" in aprhost.refusal("run", "absent.gguf", "-p", "a", "--quantize", "q9", status=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "overrides"),
    [
        ("qwen2", {"num_hidden_layers": 17, "num_key_value_heads": 1, "intermediate_size": 256}),
        ("qwen2", {"num_hidden_layers": 3, "tie_word_embeddings": False}),
        ("llama", {"num_hidden_layers": 9}),
        ("gpt2", {"n_layer": 9, "n_embd": 64}),
    ],
)
def test_every_mix_has_llama_quantizes_types_and_less_error(
    aprhost, llama_cpp, tmp_path, architecture, overrides
):
    source = write_gguf(make_model(architecture, **overrides), tmp_path / "f32.gguf")
    exact = {t.name: t.data for t in gguf.GGUFReader(source).tensors}

    def describe(path):
        reader = gguf.GGUFReader(path)
        error = sum(
            np.sum((gguf.dequantize(t.data, t.tensor_type) - exact[t.name]) ** 2) for t in reader.tensors
        )
        return (
            {t.name: t.tensor_type for t in reader.tensors},
            reader.fields["general.file_type"].contents(),
            error,
        )

    for mix in MIXES.split():
        aprhost("convert", source, tmp_path / "ours.gguf", "--quantize", mix, "--force")
        ours = describe(tmp_path / "ours.gguf")
        theirs = describe(quantize(llama_cpp, source, tmp_path / "theirs.gguf", mix))
        assert ours[:2] == theirs[:2], mix
        assert ours[2] < theirs[2], mix
