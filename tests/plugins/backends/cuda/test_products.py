"""How the cuda backend chooses among its own kernels and cuBLASLt, on the emulated GPU and its clock."""

import os
import re

import numpy as np
import pytest
from support.logits import FLOAT_KL_BOUND, mean_kl, trace
from support.seeded import VOCABULARY, make_model, write_gguf

IDS = np.random.default_rng(0).integers(VOCABULARY, size=40).tolist()
CUDA = ["--backend", "cuda"]
ALWAYS = {"APRHOST_CUBLAS": "1"}


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def emulated(aprhost, cuda_emulation, cache):
    def run(*arguments, gpu="", env=None, **options):
        variables = {"APRHOST_EMULATED_GPU": gpu, "XDG_CACHE_HOME": str(cache), **(env or {})}
        return aprhost("-v", "--add-plugins", cuda_emulation, *arguments, env=variables, **options)

    return run


@pytest.fixture(scope="module")
def timed_model(tmp_path_factory):
    """Only the product of its queries, keys and values is large enough to be timed."""
    sizes = {"hidden_size": 1024, "intermediate_size": 32, "num_attention_heads": 8, "num_key_value_heads": 4}
    model = make_model("llama", num_hidden_layers=1, **sizes)
    return write_gguf(model, tmp_path_factory.mktemp("timed") / "model.gguf", "F16")


def bench(emulated, model, rows, *arguments, **options):
    sizes = ["--prompt-tokens", rows, "--new-tokens", 0, "--repetitions", 1]
    return emulated("bench", model, *CUDA, *sizes, *arguments, **options).stderr


def with_room(emulated, model, rows, context=1024, **options):
    """A prompt in a context that allows larger batches. The schema ends the reply at once."""
    schema = model.with_name("schema.json")
    schema.write_text('{"enum": [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}')
    arguments = ["--raw", "--no-stdin", "-p", "#" * rows, "--context", context, "--json-schema", schema]
    return emulated("run", model, *CUDA, *arguments, **options)


def choices(log):
    return re.findall(r"cuda: (\S+) (wins|is remembered) for up to (\d+) rows", log)


def gemm_count(log):
    return int(re.findall(r"gemms=(\d+)", log)[-1])


@pytest.mark.parametrize("architecture", ["qwen2", "gpt2"])
def test_prompts_through_cublas_match_reference(aprhost, emulated, seeded, architecture):
    logs = []

    def through_cublas(*arguments, **options):
        logs.append(emulated(*arguments, env=ALWAYS, **options).stderr)

    model = seeded(architecture).gguf
    expected = trace(aprhost, model, IDS, "--backend", "reference")
    assert mean_kl(expected, trace(through_cublas, model, IDS, *CUDA)) < FLOAT_KL_BOUND
    assert gemm_count(logs[0]) >= 2 * 4 + 1


def test_reproducible_mode_times_nothing_and_takes_no_cublas(emulated, timed_model, seeded):
    assert choices(bench(emulated, timed_model, 4, "--reproducible")) == []
    assert gemm_count(bench(emulated, seeded("llama").gguf, 33, "--reproducible", env=ALWAYS)) == 0


@pytest.mark.parametrize(
    ("setting", "gpu", "reason"),
    [
        ("1", "cublas=0", "APRHOST_CUBLAS is 1, but libcublasLt.so.13 is not installed"),
        ("1", "cublas_starts=0", "cuBLASLt failed to make an object: not initialized"),
        ("yes", "", "APRHOST_CUBLAS is 'yes'; expected 0 or 1"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_refused(emulated, seeded, setting, gpu, reason):
    assert reason in bench(
        emulated, seeded("llama").gguf, 33, gpu=gpu, env={"APRHOST_CUBLAS": setting}, status=9
    )


def test_a_winner_is_remembered_for_its_card_and_its_class_of_rows(emulated, timed_model):
    [(winner, verb, rows)] = choices(bench(emulated, timed_model, 5))
    assert (verb, rows) == ("wins", "6")
    assert choices(bench(emulated, timed_model, 6)) == [(winner, "is remembered", "6")]
    assert choices(bench(emulated, timed_model, 7))[0][1:] == ("wins", "8")
    assert choices(bench(emulated, timed_model, 5, gpu="driver=13010"))[0][1] == "wins"


def test_a_damaged_or_unwritable_record_only_costs_the_timing(emulated, timed_model, cache):
    first = choices(bench(emulated, timed_model, 3))
    [record] = (cache / "aprhost/cuda").iterdir()
    record.write_bytes(record.read_bytes()[:-1])
    assert choices(bench(emulated, timed_model, 3)) == first
    assert choices(bench(emulated, timed_model, 3, env={"XDG_CACHE_HOME": str(record)})) == first


@pytest.mark.heavy
def test_cublas_is_taken_where_it_measures_faster_and_is_there(emulated, timed_model):
    timed = with_room(emulated, timed_model, 200, gpu="cublas_us=20000")
    assert choices(timed.stderr) == [("cuBLASLt/1", "wins", "256")]
    remembered = with_room(emulated, timed_model, 200, gpu="cublas_us=100000000")
    assert (gemm_count(remembered.stderr), remembered.stdout) == (1, timed.stdout)
    missing = with_room(emulated, timed_model, 200, gpu="cublas=0")
    assert (gemm_count(missing.stderr), missing.stdout) == (0, timed.stdout)


@pytest.mark.heavy
def test_cublas_is_left_where_it_measures_slower(emulated, timed_model):
    assert choices(with_room(emulated, timed_model, 200, gpu="cublas_us=100000000").stderr) == [
        ("prefill", "wins", "256")
    ]


def test_the_scratch_of_cublas_is_taken_only_for_more_than_the_usual_rows(emulated, timed_model):
    def taken_bytes(context, **env):
        return int(
            re.search(r"taking (\d+)", with_room(emulated, timed_model, 1, context, env=env).stderr)[1]
        )

    assert taken_bytes(513) > taken_bytes(513, APRHOST_CUBLAS="0")
    assert taken_bytes(512) == taken_bytes(512, APRHOST_CUBLAS="0")


def test_an_integrated_gpu_has_what_the_system_has_free(emulated, seeded):
    def free_bytes(gpu):
        log = bench(emulated, seeded("llama").gguf, 1, gpu=f"memory={2**50},{gpu}")
        return int(re.search(r"of (\d+) free bytes", log)[1])

    assert free_bytes("integrated=0") == 2**50
    assert 0 < free_bytes("integrated=1") <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
