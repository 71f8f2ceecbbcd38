"""The cuda backend on the emulated GPU, from the command line."""

import functools
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.logits import FLOAT_KL_BOUND, mean_kl, trace
from support.seeded import VOCABULARY, write_gguf

# More than a page, and more rows than a block of the prompt kernel takes.
IDS = np.random.default_rng(0).integers(VOCABULARY, size=70).tolist()
CUDA = ["--backend", "cuda"]
ONE_STEP = ["--prompt-tokens", 0, "--new-tokens", 1, "--repetitions", 1]


@pytest.fixture
def emulated(aprhost, cuda_emulation):
    def run(*arguments, gpu="", env=None, **options):
        variables = {"APRHOST_EMULATED_GPU": gpu, **(env or {})}
        return aprhost("--add-plugins", cuda_emulation, *arguments, env=variables, **options)

    return run


def counts(emulated, model, new_tokens, prompt_tokens=0, **options):
    """What the runtime was asked for in a whole run."""
    sizes = ["--prompt-tokens", prompt_tokens, "--new-tokens", new_tokens, "--repetitions", 1]
    line = re.search("emulated GPU: (.*)", emulated("-v", "bench", model, *CUDA, *sizes, **options).stderr)
    return {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", line[1])}


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])
@pytest.mark.parametrize("options", [[], ["--stepwise"]], ids=["prompt", "stepwise"])
def test_float_models_match_reference(aprhost, emulated, seeded, architecture, options):
    model = seeded(architecture).folder
    expected = trace(aprhost, model, IDS, "--backend", "reference")
    assert mean_kl(expected, trace(emulated, model, IDS, *CUDA, *options)) < FLOAT_KL_BOUND


def test_a_quantized_model_is_as_close_as_rounded_activations_allow(aprhost, emulated, seeded, tmp_path):
    """The yardstick is transformers with the inputs of its products rounded as llama.cpp rounds them."""
    import copy

    import gguf
    import torch
    from support.logits import oracle, with_weights_of

    path = write_gguf(seeded("llama").model, tmp_path / "model.gguf", "Q5_1")
    model = with_weights_of(copy.deepcopy(seeded("llama").model), path)
    q8_0 = gguf.GGMLQuantizationType.Q8_0
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(
                lambda _, x: torch.tensor(gguf.dequantize(gguf.quantize(x[0].numpy(), q8_0), q8_0))
            )
    expected = trace(aprhost, path, IDS, "--backend", "reference")
    bound = 1.5 * mean_kl(expected, oracle(model, IDS))
    assert mean_kl(expected, trace(emulated, path, IDS, *CUDA, "--stepwise")) < bound
    assert mean_kl(expected, trace(emulated, path, IDS, *CUDA)) < min(bound, FLOAT_KL_BOUND)


def test_reproducible_logits_do_not_depend_on_chunks_or_graphs(emulated, seeded):
    model, options = seeded("llama").gguf, [*CUDA, "--reproducible"]
    whole = trace(emulated, model, IDS, *options)
    assert np.array_equal(whole, trace(emulated, model, IDS, *options, "--stepwise"))
    plain = functools.partial(emulated, env={"APRHOST_CUDA_PLAIN": "1"})
    assert np.array_equal(whole[:5], trace(plain, model, IDS[:5], *options, "--stepwise"))


@pytest.mark.heavy
def test_real_weights_match_reference(aprhost, emulated, smollm2):
    """Its embedding is uploaded in several parts, and its first position has very large activations."""
    ids = [1, 4093, 198, 49151]
    expected = trace(aprhost, smollm2, ids, "--backend", "reference")
    assert mean_kl(expected, trace(emulated, smollm2, ids, *CUDA)) < FLOAT_KL_BOUND


@pytest.mark.parametrize(("architecture", "first_kernels"), [("qwen2", 2), ("gpt2", 3)])
def test_a_token_costs_one_replay_one_wait_and_five_kernels_a_layer(
    emulated, seeded, architecture, first_kernels
):
    short, long = (counts(emulated, seeded(architecture).gguf, tokens) for tokens in (2, 3))
    added = {name: long[name] - short[name] for name in ("allocations", "replays", "waits", "kernels")}
    # After the layers come the logits, and two kernels that pick the best.
    assert added == {"allocations": 0, "replays": 1, "waits": 1, "kernels": first_kernels + 2 * 5 + 3}


def test_norms_of_heads_and_a_context_of_several_pages_cost_a_token_no_kernel(emulated, seeded, family):
    def outside_the_five_of_each_layer(folder, prompt_tokens):
        layers = json.loads((folder / "config.json").read_text())["num_hidden_layers"]
        short, long = (counts(emulated, folder, tokens, prompt_tokens)["kernels"] for tokens in (2, 3))
        return long - short - 5 * layers

    plain = outside_the_five_of_each_layer(seeded("qwen2").folder, 0)
    assert outside_the_five_of_each_layer(family("qwen3").folder, 70) == plain


def test_plain_launches_use_no_graph(emulated, seeded):
    assert counts(emulated, seeded("llama").gguf, 1, env={"APRHOST_CUDA_PLAIN": "1"})["replays"] == 0


@pytest.mark.parametrize(
    ("gpu", "backend", "reason"),
    [
        ("driver=0", "cuda", "no NVIDIA driver is installed"),
        ("driver=12040", "cuda", "the NVIDIA driver is for CUDA 12.4, and this build needs 13.0"),
        ("devices=0", "cuda", "no CUDA-capable device is detected"),
        ("capability=70", "cuda", "7.5 or later (Emulated GPU, compute capability 7.0)"),
        ("devices=2", "cuda:2", "there is no device '2' (devices: 0, 1)"),
    ],
)
def test_an_unusable_device_is_explained(emulated, seeded, gpu, backend, reason):
    assert reason in emulated("bench", seeded("llama").gguf, "--backend", backend, gpu=gpu, status=9).stderr


def test_a_second_device_runs(emulated, seeded):
    result = emulated(
        "bench", seeded("llama").gguf, "--backend", "cuda:1", *ONE_STEP, "--json", gpu="devices=2"
    )
    assert json.loads(result.stdout)["device"] == "Emulated GPU, compute capability 9.0"


def test_too_little_memory_is_reported_before_loading(emulated, seeded):
    run = functools.partial(emulated, "-v", "bench", seeded("llama").gguf, *ONE_STEP)
    refusal = run(*CUDA, gpu="memory=100000", status=9).stderr
    needed = int(
        re.search(r"need (\d+) bytes of device memory, but only 100000 of 100000 are free", refusal)[1]
    )
    assert "allocations=0 " in refusal
    assert "backend: cuda" in run(gpu=f"memory={needed}").stderr
    assert re.search(
        f"backend: (?!cuda).*passed over.*need {needed} bytes", run(gpu=f"memory={needed - 1}").stderr
    )


def test_a_failing_call_is_reported_wherever_it_comes(emulated, seeded):
    model = seeded("llama").gguf
    total = counts(emulated, model, 1)["calls"]
    for call in sorted({*range(0, total, 23), *range(total - 16, total, 2), total - 1}):
        result = emulated("bench", model, *CUDA, *ONE_STEP, gpu=f"failing_call={call}", status=8)
        assert re.search("CUDA failed to .*: an injected fault", result.stderr), call


def test_without_a_driver_the_real_plugin_says_so_and_the_rest_works(aprhost, build, seeded):
    if Path("/proc/driver/nvidia").exists() or shutil.which("nvidia-smi"):
        pytest.skip("this machine has a driver")
    is_built = (build / "plugins/backends/aprhost-cuda.so").exists()
    reason = "no NVIDIA driver is installed" if is_built else "there is no backend 'cuda'"
    assert reason in aprhost.refusal("bench", seeded("llama").gguf, *CUDA, status=9)
    assert aprhost.json("bench", seeded("llama").gguf, *ONE_STEP)["backend"] != "cuda"
