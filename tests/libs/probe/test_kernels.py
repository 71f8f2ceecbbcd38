"""The probe finds a fault in any kernel that the model takes, and passes a backend that only rounds."""

import pytest
from support.families import CONFIGS
from support.tiny import tiny_tensors, write_tiny

TYPES = [
    "f16",
    "bf16",
    "q4_0",
    "q4_1",
    "q5_0",
    "q5_1",
    "q8_0",
    "q2_k",
    "q3_k",
    "q4_k",
    "q5_k",
    "q6_k",
    "iq4_nl",
    "iq4_xs",
]


def probe(erring, faults, model, *options, backend="erring", status=0, **variables):
    sizes = ["--prompt-tokens", 0, "--new-tokens", 1, "--repetitions", 1]
    command = ["-v", "bench", model, *sizes, "--backend", backend, *options]
    return erring(faults, *command, status=status, APRHOST_PROBE="again", **variables).stderr


def assert_passes(errors):
    assert "off by" in errors and "refused" not in errors


@pytest.mark.parametrize(
    ("faults", "reason"),
    [
        ("wrong,to=1", " 1 row of"),
        ("wrong,from=2,to=2", " 2 rows of"),
        ("wrong,from=3,to=8", " 6 rows of"),
        ("wrong,from=9,to=32", " 21 rows of"),
        ("wrong,from=33", " 66 rows of"),
        ("wrong,from=257", " 260 rows of"),
        ("wrong,from=513,long", " 520 rows of"),
        ("replay", " 1 row of"),
        ("top", "its best tokens differ"),
        ("pages", " rows of attention"),
    ],
)
def test_a_fault_of_some_batches_is_found(erring, tiny, faults, reason):
    assert reason in probe(erring, faults, tiny, status=9).splitlines()[-1]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    tensors = tiny_tensors(width=256, heads=4, head_size=64)
    return write_tiny(tmp_path_factory.mktemp("probe") / "wide", tensors, head_size=64)


def test_a_fault_of_one_type_matters_only_to_models_with_it(erring, wide):
    assert "q6_k wrongly" in probe(erring, "wrong=q6_k", wide, "--quantize", "q4_k_m", status=9)
    probe(erring, "wrong=q6_k", wide, "--quantize", "q8_0")


def test_a_fault_of_one_head_size_matters_only_to_models_with_it(erring, wide, tiny):
    probe(erring, "spoil=heads64", wide, status=9)
    probe(erring, "spoil=heads64", tiny)


@pytest.mark.slow
@pytest.mark.parametrize("kind", TYPES)
def test_each_type_has_room_for_rounding_and_none_for_a_fault(erring, aprhost, wide, tmp_path, kind):
    model = tmp_path / "model.gguf"
    aprhost("convert", wide, model, "--quantize", kind)
    assert_passes(probe(erring, "coarse", model))
    assert_passes(probe(erring, "", model, backend="cpu"))
    assert "wrongly" in probe(erring, f"wrong={kind}", model, status=9)


@pytest.mark.slow
@pytest.mark.parametrize("name", CONFIGS)
def test_each_family_has_room_for_rounding(erring, family, name):
    for options in ([], ["--quantize", "q4_k_m"]):
        assert_passes(probe(erring, "coarse", family(name).folder, *options))


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("gpt2", ["spoil=embed_position", "spoil=layer_norm", "spoil=gelu_tanh", "spoil=bias"]),
        ("gemma2", ["spoil=window", "spoil=cap", "spoil=softcap"]),
        ("phi3", ["short", "spoil=gain"]),
        ("qwen3-moe", ["spoil=experts", "spoil=normalize", "spoil=rope"]),
        ("qwen3.5", ["spoil=gated_delta", "spoil=convolution", "spoil=slice", "spoil=silu"]),
    ],
)
def test_a_fault_of_one_op_is_found(erring, family, seeded, name, faults):
    model = (seeded(name) if name == "gpt2" else family(name)).folder
    options = ["--quantize", "q8_0", "--depth", 200 if name == "phi3" else 0]
    assert_passes(probe(erring, "coarse", model, *options))
    for fault in faults:
        assert "wrongly" in probe(erring, fault, model, *options, status=9), fault


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cuda", "vulkan"])
@pytest.mark.parametrize("name", ["qwen3-moe-wide", "qwen3.5-wide", "gemma4-wide"])
def test_the_gpu_backends_pass(erring, family, cuda_emulation, backend, name):
    erring.plugins = ["--add-plugins", cuda_emulation]
    settings = {"VK_LOADER_DRIVERS_SELECT": "lvp*", "APRHOST_PROBE_SECONDS": 600}
    model = family(name).folder
    assert_passes(probe(erring, "", model, "--quantize", "q4_k_m", backend=backend, **settings))
