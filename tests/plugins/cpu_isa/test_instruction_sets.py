"""The later instruction sets' kernels: their object files, and whole models on the processor or emulated."""

import copy
import functools
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import logits
from support.seeded import VOCABULARY, write_gguf

IS_X86 = platform.machine() == "x86_64"
IDS = np.random.default_rng(1).integers(VOCABULARY, size=150).tolist()
PROSE = Path(__file__).parents[2] / "support/prose.txt"
X86_SETS = ["avxvnni", "avx512", "avx512bf16", "zen", "amx"]
ARM_SETS = ["armv8", "neon", "i8mm"]
TARGETS = X86_SETS + ARM_SETS + ["avx512-emulated", "amx-emulated"] * IS_X86
# These round a prompt's activations to BF16 for weights of that type.
ROUNDING_TO_BF16 = ["avx512bf16", "zen"]
BF16_KL_BOUND = 2e-3


@pytest.fixture(scope="module", params=TARGETS)
def capped(request, aprhost, build, seeded):
    """The program on one instruction set. Skips if the machine lacks it."""
    isa, _, emulated = request.param.partition("-")
    options = ["--add-plugins", build / "tests/emulated-cpu"] if emulated else []
    program = functools.partial(aprhost, *options, env={"APRHOST_CPU_ISA": isa})
    if (
        f"backend: cpu ({isa})"
        not in program("run", seeded("llama").gguf, "-p", "a", "-n", 1, "--no-gpu").stderr
    ):
        assert not emulated
        pytest.skip(f"this machine lacks {isa}")
    return program


@pytest.mark.heavy  # Sanitizer builds leave out the cross build.
@pytest.mark.parametrize("isa", ["avx2", *X86_SETS] * IS_X86 + ARM_SETS)
def test_no_code_can_be_shared_with_another_instruction_set(build, isa):
    """The linker keeps one copy of an inline function. Each must name its namespace; none runs at load."""
    objects = list(build.rglob(f"aprhost_cpu_kernels.dir/{isa}/*.o"))
    listing = subprocess.run(
        ["nm", "-C", "--defined-only", *objects], capture_output=True, text=True, check=True
    )
    symbols = [line.split(" ", 2)[1:] for line in listing.stdout.splitlines() if " " in line]
    functions = [name for kind, name in symbols if kind in "TW"]
    assert f"aprhost::cpu::{isa}::kernels()" in functions
    assert [name for name in functions if f"aprhost::cpu::{isa}::" not in name] == []
    assert [name for _, name in symbols if name.startswith("_GLOBAL__sub_I")] == []


@pytest.fixture(scope="module")
def file_of(aprhost, seeded, tmp_path_factory):
    """Gives a seeded model in one type, and its logits from `reference`."""
    root = tmp_path_factory.mktemp("isa")

    @functools.cache
    def make(architecture, matrix_type):
        path = write_gguf(
            seeded(architecture).model, root / f"{architecture}-{matrix_type}.gguf", matrix_type
        )
        return path, logits.trace(aprhost, path, IDS, "--backend", "reference")

    return make


def with_rounded_activations(model, path, rounded):
    """The logits of transformers with the file's weights, and with the input of each product rounded."""
    import torch

    model = logits.with_weights_of(copy.deepcopy(model), path)
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _, inputs: rounded(inputs[0]))
    return logits.oracle(model, IDS)


@pytest.mark.parametrize(
    ("architecture", "matrix_type"), [("qwen2", "BF16"), ("llama", "F16"), ("gpt2", "F32")]
)
def test_float_weights_meet_the_bound(capped, file_of, seeded, architecture, matrix_type):
    path, exact = file_of(architecture, matrix_type)
    bound = logits.FLOAT_KL_BOUND
    if matrix_type == "BF16" and capped.keywords["env"]["APRHOST_CPU_ISA"] in ROUNDING_TO_BF16:
        theirs = with_rounded_activations(seeded(architecture).model, path, lambda x: x.bfloat16().float())
        bound = min(BF16_KL_BOUND, 1.5 * logits.mean_kl(exact, theirs))
    assert logits.mean_kl(exact, logits.trace(capped, path, IDS, "--backend", "cpu")) < bound


def test_quantized_weights_lose_what_rounding_activations_to_int8_loses(capped, file_of, seeded):
    def rounded(x):
        """As the peers round it."""
        blocks = x.unflatten(-1, (-1, 32))
        scale = blocks.abs().amax(-1, keepdim=True) / 127
        return ((blocks / scale).round() * scale).flatten(-2)

    for matrix_type in ["Q8_0", "Q5_1"]:
        path, exact = file_of("qwen2", matrix_type)
        theirs = logits.mean_kl(exact, with_rounded_activations(seeded("qwen2").model, path, rounded))
        assert logits.mean_kl(exact, logits.trace(capped, path, IDS, "--backend", "cpu")) <= 1.5 * theirs


def test_a_reproducible_prompt_has_the_bits_of_generation(capped, file_of):
    path, _ = file_of("qwen2", "Q8_0")
    prompt = logits.trace(capped, path, IDS, "--backend", "cpu", "--reproducible")
    assert prompt.tobytes() == logits.trace(capped, path, IDS, "--backend", "cpu", "--stepwise").tobytes()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "mix"), [("smollm2", "Q8_0"), ("smollm2", "Q4_K_M"), ("gpt2", "Q4_K_M")])
def test_real_weights_meet_the_bound(aprhost, capped, peer_gguf, peer_logits, name, mix):
    path = peer_gguf(name, mix)
    ids = aprhost.json("tokenize", path, "-f", PROSE)[:256]
    exact = logits.trace(aprhost, path, ids, "--backend", "reference")
    ours = logits.mean_kl(exact, logits.trace(capped, path, ids, "--backend", "cpu"))
    theirs = logits.mean_kl(exact, peer_logits(path, ids, stepwise=False))
    print(f"{name} {mix}: KL of cpu {ours:.2e}, of peer {theirs:.2e}")
    assert ours <= 1.5 * theirs
