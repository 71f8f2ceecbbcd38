"""The Vulkan backend through the program: whole models, odd devices and faults. Lavapipe is the device."""

import json
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from support import logits
from support.large_cache import write_large_cache
from support.program import SANITIZERS
from support.seeded import VOCABULARY, write_gguf
from support.tiny import tiny_tensors, write_tiny

IDS = np.random.default_rng(5).integers(VOCABULARY, size=140).tolist()


class Vulkan:
    """Runs the program on lavapipe under the validation layer, where any message ends the process."""

    def __init__(self, aprhost, build, folder):
        self.aprhost, self.build, self.folder = aprhost, build, folder

    def environment(self, mock=None, **more):
        environment = {
            "VK_LOADER_DRIVERS_SELECT": "lvp*",
            "LP_NUM_THREADS": "1",
            "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
            "VK_LAYER_SETTINGS_PATH": Path(__file__).parent / "vk_layer_settings.txt",
            "XDG_CACHE_HOME": self.folder / "cache",
        }
        if mock is not None:
            environment |= {
                "LD_LIBRARY_PATH": self.build / "tests" / "mock-vulkan",
                "APRHOST_MOCK_VULKAN": mock,
            }
        return {name: str(value) for name, value in (environment | more).items()}

    def __call__(self, *arguments, status=0, stdin="", **settings):
        return self.aprhost(*arguments, status=status, stdin=stdin, env=self.environment(**settings))

    def trace(self, model, ids, *options, **settings):
        out = self.folder / "logits.npy"
        command = ["trace", model, "--ids", "-", "--logits", out, "--backend", "vulkan", *options]
        self(*command, stdin=json.dumps(ids), **settings)
        return np.load(out)

    def run(self, model, *options, count=4, **settings):
        return self(
            "run",
            model,
            "-p",
            "fox",
            "-n",
            count,
            "--ignore-eos",
            "--context",
            16,
            "--raw",
            *options,
            **settings,
        )


@pytest.fixture
def vulkan(aprhost, build, tmp_path):
    return Vulkan(aprhost, build, tmp_path)


@pytest.fixture
def llama(seeded):
    return seeded("llama").gguf


def mock_counts(result):
    line = re.search(r"^mock: (.*)$", result.stderr, re.MULTILINE)[1]
    return {name: int(count) for name, count in (item.split("=") for item in line.split())}


def kl_from_reference(aprhost, model, ids, actual):
    return logits.mean_kl(logits.trace(aprhost, model, ids, "--backend", "reference"), actual)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])
def test_seeded_models_agree_with_transformers(vulkan, seeded, architecture):
    model = seeded(architecture)
    expected = logits.oracle(model.model, IDS[:70])
    assert logits.mean_kl(expected, vulkan.trace(model.folder, IDS[:70])) < logits.FLOAT_KL_BOUND
    assert (
        logits.mean_kl(expected[:4], vulkan.trace(model.gguf, IDS[:4], "--stepwise")) < logits.FLOAT_KL_BOUND
    )


def test_quantized_weights_lose_nothing_more(aprhost, vulkan, seeded, tmp_path):
    """Activations stay in float32, so the bound for float weights holds."""
    model = write_gguf(seeded("llama").model, tmp_path / "q5_1.gguf", "Q5_1")
    for ids in (IDS[:7], IDS[:40]):
        assert kl_from_reference(aprhost, model, ids, vulkan.trace(model, ids)) < logits.FLOAT_KL_BOUND


def test_integer_dot_products_round_activations_as_the_cpu_does(aprhost, vulkan, seeded, tmp_path):
    model = write_gguf(seeded("llama").model, tmp_path / "q5_1.gguf", "Q5_1")
    exact = logits.trace(aprhost, model, IDS[:7], "--backend", "reference")
    on_cpu = logits.mean_kl(exact, logits.trace(aprhost, model, IDS[:7], "--backend", "cpu"))
    for options in ([], ["--stepwise"]):
        rounded = vulkan.trace(model, IDS[:7], *options, APRHOST_VULKAN_DOTS=1)
        # Without dot products the distance is within the bound for floats.
        assert logits.FLOAT_KL_BOUND < logits.mean_kl(exact, rounded) < 1.5 * on_cpu


def test_reproducible_logits_do_not_depend_on_chunking(vulkan, llama):
    whole = vulkan.trace(llama, IDS[:21], "--reproducible")
    assert np.array_equal(whole, vulkan.trace(llama, IDS[:21], "--reproducible", "--stepwise"))


@pytest.mark.parametrize(
    "settings",
    [
        # One page of the cache fits a binding, and of the logits 15 rows.
        {"APRHOST_VULKAN_RANGE_BYTES": 20_000},
        {"mock": "gpu"},
    ],
    ids=["small buffers", "hidden memory and few workgroups"],
)
def test_work_is_split_to_fit_the_limits(aprhost, vulkan, llama, settings):
    assert (
        kl_from_reference(aprhost, llama, IDS, vulkan.trace(llama, IDS, **settings)) < logits.FLOAT_KL_BOUND
    )


def test_a_cache_in_several_banks_moves_both_ways(aprhost, vulkan, llama, tmp_path):
    out = tmp_path / "swapped.npy"
    swaps = ["--backend", "reference", "--swap-backend", "vulkan@126", "--swap-backend", "reference@132"]
    command = ["trace", llama, "--ids", "-", "--logits", out, *swaps]
    result = vulkan(*command, stdin=json.dumps(IDS), APRHOST_VULKAN_RANGE_BYTES=20_000)
    assert result.stderr.count(" moved, 0 replayed") == 2
    exact = logits.trace(aprhost, llama, IDS, "--backend", "reference")
    assert logits.mean_kl(exact[126:], np.load(out)[126:]) < logits.FLOAT_KL_BOUND


def test_what_cannot_be_split_is_refused_when_compiling(vulkan, llama):
    result = vulkan(
        "bench", llama, "--backend", "vulkan", status=9, mock="gpu", APRHOST_VULKAN_RANGE_BYTES=1000
    )
    assert "the device allows 1000" in result.stderr


def test_the_cache_is_no_larger_than_a_shader_can_reach(vulkan, tmp_path):
    """A page has 9,216 bytes, so each of the 26 buffers that a shader can index holds one."""
    model = write_tiny(tmp_path / "model", max_position_embeddings=4096)
    # Reproducible attention cuts the context into few enough parts for the mock's limit on workgroups.
    command = ["chat", model, "--backend", "vulkan", "--reproducible"]
    settings = {"mock": "gpu", "APRHOST_VULKAN_RANGE_BYTES": 18_000}
    assert f"for a context of {26 * 64} tokens" in vulkan(*command, **settings).stderr
    refusal = vulkan(*command, "--context", 2048, status=9, **settings).stderr
    assert f"can address only {26 * 64} tokens" in refusal


@pytest.mark.parametrize(
    ("fault", "message"), [("no-barriers", "SYNC-HAZARD"), ("leaky", "has not been destroyed")]
)
def test_the_validation_layer_fails_a_run(vulkan, llama, monkeypatch, fault, message):
    # The layer's trap is no finding of a sanitizer.
    monkeypatch.setitem(SANITIZERS, "ASAN_OPTIONS", SANITIZERS["ASAN_OPTIONS"] + ":handle_sigtrap=0")
    assert (
        message
        in vulkan.run(llama, "--backend", "vulkan", count=1, mock=fault, status=-signal.SIGTRAP).stdout
    )


def test_a_token_is_one_submission_of_recorded_commands(vulkan, llama):
    short, long = (
        vulkan.run(llama, "--backend", "vulkan", "--draft", "off", count=n, mock="") for n in (3, 9)
    )
    assert long.stdout == vulkan.run(llama, "--backend", "reference", count=9).stdout
    short, long = mock_counts(short), mock_counts(long)
    assert long["submissions"] - short["submissions"] == 6
    assert (long["recordings"], long["allocations"]) == (short["recordings"], short["allocations"])
    assert long["last_readback"] < 4 * VOCABULARY
    assert long["devices"] == 0


def test_a_step_is_cut_into_submissions_by_its_work(vulkan, llama, tmp_path):
    def trace(count, mflop):
        command = ["trace", llama, "--ids", "-", "--logits", tmp_path / "out.npy", "--backend", "vulkan"]
        result = vulkan(
            *command, stdin=json.dumps(IDS[:count]), mock="", APRHOST_VULKAN_SUBMISSION_MFLOP=mflop
        )
        return mock_counts(result)["submissions"], np.load(tmp_path / "out.npy")

    few, whole = trace(16, 10**6)
    many, cut = trace(16, 1)
    assert many > few + 8
    assert logits.mean_kl(whole, cut) < logits.FLOAT_KL_BOUND


def test_a_submission_holds_whole_tiles_however_small_its_budget(vulkan, tmp_path):
    model = write_tiny(tmp_path / "model", tiny_tensors(rows=4000))

    def submissions(count):
        command = ["trace", model, "--ids", "-", "--logits", tmp_path / "out.npy", "--backend", "vulkan"]
        result = vulkan(*command, stdin=json.dumps([1] * count), mock="", APRHOST_VULKAN_SUBMISSION_MFLOP=1)
        return mock_counts(result)["submissions"]

    assert submissions(17) == submissions(32)


def test_a_profile_names_the_commands_of_each_kind_of_step(vulkan, llama):
    errors = vulkan.run(llama, "--backend", "vulkan", "--draft", "off", APRHOST_VULKAN_PROFILE=1).stderr
    assert re.search(r"vulkan: \d+ steps of 1 rows took [\d.]+ us each", errors)
    assert re.search(r"^ +[\d.]+ +1\.0 +[\d.]+  .*lookup\(", errors, re.MULTILINE)


def test_weights_that_pass_through_both_staging_buffers_arrive_whole(aprhost, vulkan, tmp_path):
    model = write_tiny(tmp_path / "model", tiny_tensors(rows=140_000))  # Two matrices of 17 MiB.
    ids = [0, 70_000, 139_999]
    expected = logits.trace(aprhost, model, ids, "--backend", "reference")
    np.testing.assert_allclose(vulkan.trace(model, ids), expected, atol=1e-2)


def test_a_software_device_is_listed_but_runs_only_when_asked_for(vulkan, llama):
    assert re.search(r"vulkan:0.*llvmpipe", vulkan("plugins").stdout)
    assert re.search(r"backend: cpu .*vulkan:0 is a software device", vulkan.run(llama).stderr)
    assert "vulkan:0 is a software device" in vulkan.run(llama, "--gpu", status=9).stderr
    assert (
        "there is no device '7' (0 is llvmpipe" in vulkan.run(llama, "--backend", "vulkan:7", status=9).stderr
    )


def test_a_gpu_is_the_default_if_the_model_fits(vulkan, llama):
    assert "backend: vulkan:0" in vulkan.run(llama, mock="gpu", count=1).stderr
    errors = vulkan.run(llama, mock="gpu", APRHOST_VULKAN_MEMORY_BYTES=100_000).stderr
    assert re.search(r"backend: cpu .*needs \d+ bytes of device memory.* 100000 are available", errors)


def test_a_gpu_that_holds_only_a_short_context_is_used_only_on_request(vulkan, tmp_path):
    model = write_large_cache(tmp_path / "model.gguf")  # 8,192 tokens take 64 MiB, and the GPU has 32.

    def chat(*options):
        return vulkan("chat", model, *options, mock="gpu", APRHOST_VULKAN_RANGE_BYTES=3 << 20).stderr

    assert re.search(r"backend: cpu .*passed over.*8192 tokens.*--context", chat())
    assert "backend: vulkan:0" in chat("--context", 1024)
    errors = chat("--gpu")
    assert re.search(r"backend: vulkan:0.*\nKV cache: .* 65536 need a larger --cache-size", errors)


def test_bench_takes_the_memory_that_its_sequences_need_or_refuses(vulkan, tmp_path):
    model = write_large_cache(tmp_path / "model.gguf")  # Each sequence takes half a MiB of the GPU's 32.
    command = ["bench", model, "--backend", "vulkan", "--prompt-tokens", 0, "--new-tokens", 0, "--parallel"]
    assert "KV cache: 20." in vulkan("-v", *command, 40, "--repetitions", 1, mock="gpu").stderr
    refusal = vulkan(*command, 64, mock="gpu", status=6).stderr
    assert re.search(r"64 x 3 tokens need a KV cache of 32\.\d MiB, but only 3[01]\.\d MiB", refusal)


def test_too_little_memory_is_reported_before_any_is_taken(vulkan, tmp_path):
    model = write_tiny(tmp_path / "model", tiny_tensors(rows=140_000))  # Two matrices of 17 MiB.
    result = vulkan.run(model, "--backend", "vulkan", mock="gpu", status=9)
    needed, available = re.search(
        r"needs (\d+) bytes of device memory.* (\d+) are available", result.stderr
    ).groups()
    assert int(needed) > int(available) == 32 << 20
    assert mock_counts(result)["submissions"] == 0


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("full 1", 9, "out of device memory"),
        ("full 2", 9, "are available: cannot allocate"),
        ("lost 2", 8, "the device was lost"),
        ("lost 4", 8, "the device was lost"),
        ("skipped 4", 8, "the device was lost"),
        ("late 4", 8, "did not finish within"),
    ],
)
def test_a_fault_of_the_device_is_an_error_and_frees_it(vulkan, llama, fault, status, message):
    result = vulkan.run(llama, "--backend", "vulkan", "--json", mock=fault, status=status)
    assert message in result.stderr
    assert mock_counts(result)["devices"] == 0


def test_a_prompt_that_fails_halfway_frees_the_device(vulkan, llama, tmp_path):
    command = ["trace", llama, "--ids", "-", "--logits", tmp_path / "out.npy", "--backend", "vulkan"]
    ids = json.dumps(IDS[:40])
    last = mock_counts(vulkan(*command, stdin=ids, mock=""))["submissions"]
    result = vulkan(*command, stdin=ids, mock=f"refused {last - 1}", status=8)
    assert "out of device memory" in result.stderr
    assert mock_counts(result)["devices"] == 0


@pytest.mark.parametrize("missing", ["loader", "driver", "version"])
def test_a_machine_without_vulkan_runs_on_the_cpu_and_says_why(vulkan, llama, tmp_path, missing):
    (tmp_path / "libvulkan.so.1").touch()
    settings, reason = {
        "loader": ({"LD_LIBRARY_PATH": tmp_path}, "no Vulkan loader"),
        "driver": (
            {"VK_DRIVER_FILES": tmp_path / "none.json", "VK_INSTANCE_LAYERS": ""},
            "no Vulkan driver",
        ),
        "version": ({"mock": "old"}, "it lacks Vulkan 1.2"),
    }[missing]
    assert re.match(f"backend: cpu .*{reason}", vulkan.run(llama, **settings).stderr)
    errors = vulkan.run(llama, "--backend", "vulkan", status=9, **settings).stderr
    assert re.fullmatch(f"error: backend 'vulkan' is unavailable: .*{reason}.*\n(mock: .*\n)?", errors)


@pytest.mark.parametrize("value", ["0", "-1", "12 MB"])
def test_a_bad_setting_is_named(vulkan, llama, value):
    errors = vulkan.run(llama, "--backend", "vulkan", status=9, APRHOST_VULKAN_MEMORY_BYTES=value).stderr
    assert f"APRHOST_VULKAN_MEMORY_BYTES is '{value}'" in errors


def test_a_bad_switch_is_named(vulkan, llama):
    errors = vulkan.run(llama, "--backend", "vulkan", status=9, APRHOST_VULKAN_MATRICES="no").stderr
    assert "APRHOST_VULKAN_MATRICES is 'no'; expected 0 or 1" in errors


@pytest.fixture
def needs_matrices(vulkan):
    if "cooperative matrices" not in vulkan("plugins", APRHOST_VULKAN_MATRICES=1).stdout:
        pytest.skip("this lavapipe or build has no instructions for cooperative matrices")


@pytest.mark.heavy
def test_wide_products_on_matrices_agree_with_reference(
    aprhost, build, vulkan, needs_matrices, monkeypatch, tmp_path
):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[4] / "bench")
    from shapes import Generator, Shape

    shape = Shape.of("qwen2.5-1.5b").changed(
        num_hidden_layers=2,
        hidden_size=256,
        intermediate_size=8192,
        num_attention_heads=4,
        vocab_size=VOCABULARY,
    )
    model = Generator(build / "bench/seeded_model").write(shape, "q4_k_m", tmp_path / "wide.gguf")
    expected = logits.trace(aprhost, model, IDS[:70], "--backend", "reference")
    actual = vulkan.trace(model, IDS[:70], APRHOST_VULKAN_MATRICES=1)
    # Ten times the 2^-11 by which f16 rounds. With random weights a KL divergence would hide a fault.
    assert (np.linalg.norm(actual - expected, axis=1) < 5e-3 * np.linalg.norm(expected, axis=1)).all()


def test_a_prompt_in_cooperative_matrices_agrees_with_transformers(vulkan, needs_matrices, seeded):
    model = seeded("qwen2")
    rounded, plain = (vulkan.trace(model.folder, IDS[:70], APRHOST_VULKAN_MATRICES=on) for on in (1, 0))
    assert logits.mean_kl(logits.oracle(model.model, IDS[:70]), rounded) < logits.FLOAT_KL_BOUND
    assert not np.array_equal(rounded, plain)


def test_attention_on_matrices_takes_heads_of_any_magnitude(vulkan, needs_matrices, tmp_path):
    """Powers of two that cancel change only the scales, so the logits keep their bits."""
    tensors = tiny_tensors()
    plain = vulkan.trace(write_tiny(tmp_path / "plain", tensors), IDS[:70], APRHOST_VULKAN_MATRICES=1)
    for name, exponent in {"q": -30, "k": 30, "v": 40, "o": -40}.items():
        tensors[f"model.layers.0.self_attn.{name}_proj.weight"] *= 2.0**exponent
    scaled = vulkan.trace(write_tiny(tmp_path / "scaled", tensors), IDS[:70], APRHOST_VULKAN_MATRICES=1)
    assert np.isfinite(plain).all() and np.array_equal(plain, scaled)


def test_the_pipeline_cache_is_kept_and_no_fault_of_it_matters(vulkan, llama, tmp_path):
    def run(**settings):
        result = vulkan.run(llama, "--backend", "vulkan", "-v", count=1, **settings)
        return result.stdout, result.stderr

    text, _ = run()
    (path,) = (tmp_path / "cache" / "aprhost" / "vulkan").iterdir()
    intact = path.read_bytes()
    assert "read compiled shaders from" in run()[1]
    for damaged in (b"", intact[:-1] + bytes([intact[-1] ^ 1])):
        path.write_bytes(damaged)
        again, errors = run()
        assert again == text and "ignored the damaged" in errors
        assert [file.read_bytes() for file in path.parent.iterdir()] == [intact]
    again, errors = run(XDG_CACHE_HOME=path)
    assert again == text and "cannot write" in errors


@pytest.mark.slow
@pytest.mark.parametrize("source", ["folder", "apr", "Q8_0"])
def test_smollm2_meets_the_bound(aprhost, vulkan, smollm2, request, tmp_path, source):
    model = request.getfixturevalue("peer_gguf")("smollm2", source) if source == "Q8_0" else smollm2
    if source == "apr":
        model = tmp_path / "model.apr"
        aprhost("convert", smollm2, model)
    ids = aprhost.json("tokenize", smollm2, "-p", logits.PROSE)[:48]
    for count, options in ((48, []), (3, ["--stepwise"])):
        distance = kl_from_reference(aprhost, model, ids[:count], vulkan.trace(model, ids[:count], *options))
        print(f"{source}, {count} tokens: mean KL {distance:.2g}")
        assert distance < logits.FLOAT_KL_BOUND
