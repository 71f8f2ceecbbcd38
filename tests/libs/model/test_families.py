"""Each family against transformers: past its window and its original RoPE length, on every backend."""

import json

import pytest
from support import logits
from support.families import FAMILIES, IDS, ORIGINAL, VARIANTS, WINDOW, with_config

# Between them, these use every op, so they also run under the sanitizers.
QUICK = {"phi4-mini", "qwen3-moe", "qwen3.5", "gemma4"}
FEEDS = [[], ["--stepwise"]]


def cases(names):
    return [pytest.param(name, marks=[] if name in QUICK else [pytest.mark.heavy]) for name in names]


def reference(aprhost, model, ids=IDS, *options):
    return logits.trace(aprhost, model, ids, "--backend", "reference", *options)


@pytest.mark.parametrize("name", cases(FAMILIES + VARIANTS))
def test_reference_matches_transformers(aprhost, family, name):
    for feed in FEEDS:
        actual = reference(aprhost, family(name).folder, IDS, *feed)
        assert logits.largest_difference(family(name).logits, actual) < logits.REFERENCE_BOUND


@pytest.mark.parametrize("name", cases(FAMILIES + VARIANTS))
def test_cpu_meets_the_bound(aprhost, family, name):
    for feed in FEEDS:
        actual = logits.trace(aprhost, family(name).folder, IDS, "--backend", "cpu", "--threads", 1, *feed)
        assert logits.mean_kl(family(name).logits, actual) < logits.FLOAT_KL_BOUND


@pytest.mark.heavy
@pytest.mark.parametrize("backend", ["vulkan", "cuda"])
@pytest.mark.parametrize("name", FAMILIES)
def test_gpu_backends_meet_the_bound(on_backend, family, name, backend):
    # Single steps are slow without a GPU.
    for count, feed in zip((len(IDS), ORIGINAL + 8), FEEDS, strict=True):
        actual = logits.trace(on_backend, family(name).folder, IDS[:count], "--backend", backend, *feed)
        assert logits.mean_kl(family(name).logits[:count], actual) < logits.FLOAT_KL_BOUND


def without_scaling(config):
    config["rope_parameters"]["rope_type"] = "default"


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "change"),
    [
        *(
            (name, {"sliding_window": WINDOW + 1})
            for name in ("mistral", "phi3", "gemma2", "gemma3", "gemma4")
        ),
        *((name, without_scaling) for name in ("llama3", "llama-linear", "qwen3-yarn", "phi4-mini")),
        ("gemma2", {"attn_logit_softcapping": None}),
        ("gemma2", {"final_logit_softcapping": None}),
        ("gemma3", {"query_pre_attn_scalar": 40}),
        ("gemma3", lambda config: config["rope_parameters"]["full_attention"].update(factor=1.0)),
        ("qwen3-moe", {"norm_topk_prob": False}),
        ("smollm3", {"model_type": "llama"}),
    ],
)
def test_the_bounds_catch_a_wrong_setting(aprhost, family, tmp_path, name, change):
    wrong = reference(aprhost, with_config(family(name).folder, tmp_path / "wrong", change))
    assert logits.largest_difference(family(name).logits, wrong) > 10 * logits.REFERENCE_BOUND
    assert logits.mean_kl(family(name).logits, wrong) > 10 * logits.FLOAT_KL_BOUND


def older_rope(config):
    scaling = config.pop("rope_parameters")
    config.update(
        {key: scaling.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in scaling}
    )
    config["rope_scaling"] = {"type": scaling.pop("rope_type").replace("longrope", "su"), **scaling}


def added_yarn(config):
    """As Qwen's instructions have it: the stated length stays, and the base lies elsewhere."""
    config["rope_parameters"] = {"rope_type": "default", "rope_theta": 5000.0}
    config["rope_scaling"] = {"type": "yarn", "factor": 32.0, "original_max_position_embeddings": ORIGINAL}
    config["max_position_embeddings"] = ORIGINAL


def published_gemma3(config):
    del config["layer_types"], config["rope_parameters"], config["hidden_activation"]
    config.update(rope_theta=1e5, rope_local_base_freq=500, rope_scaling={"rope_type": "linear", "factor": 8})


def published_gemma4(config):
    del config["per_layer_config"]
    config["global_head_dim"] = 64


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("llama3", older_rope),
        ("phi4-mini", older_rope),
        ("qwen3-yarn", added_yarn),
        ("gemma2", lambda config: config.pop("layer_types")),
        ("gemma3", published_gemma3),
        ("gemma4", published_gemma4),
        ("qwen3-moe", lambda config: config.update(num_experts=config.pop("num_local_experts"))),
        ("qwen3.5", lambda config: config.update(layer_types=None, full_attention_interval=4)),
    ],
)
def test_other_spellings_of_a_config(aprhost, family, tmp_path, name, change):
    actual = reference(aprhost, with_config(family(name).folder, tmp_path / "model", change))
    assert logits.largest_difference(family(name).logits, actual) < logits.REFERENCE_BOUND


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["mistral", "gemma3", "gemma4", "qwen3.5"])
def test_swapping_and_guessing_leave_the_reply_as_it_is(aprhost, family, name):
    prompt = "".join(a + b for a in "123456" for b in "123456")
    command = ["run", family(name).folder, "--raw", "-p", prompt, "-n", 70, "--ignore-eos", "--threads", 1]
    plain = aprhost.json(*command, "--backend", "reference")
    greedy = logits.oracle(family(name).model, plain["prompt_tokens"] + plain["tokens"]).argmax(-1)
    assert greedy[len(plain["prompt_tokens"]) - 1 : -1].tolist() == plain["tokens"]

    # The reward keeps the reply to the prompt's digits, which has every pair, so there is always a guess.
    command += ["--backend", "cpu", "--reproducible", "--repeat-penalty", 0.01, "--repeat-last-n", 200]
    expected = aprhost.json(*command)["tokens"]
    assert len(set(expected)) > 2
    swaps = [word for count in (3, 30, 60) for word in ("--swap-backend", f"cpu@{count}")]
    for options in (swaps, [*swaps, "--swap-replay"], ["--draft", family(name).folder]):
        assert aprhost.json(*command, *options)["tokens"] == expected
    for options in ([], swaps):
        result = aprhost(*command, *options, "--draft", "lookup", "--json")
        assert "guesses were right" in result.stderr and json.loads(result.stdout)["tokens"] == expected


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["gemma4", "qwen3.5"])
def test_windows_and_state_move_between_backends(aprhost, family, name):
    swaps = [
        "--backend",
        "cpu",
        "--threads",
        1,
        "--swap-backend",
        "reference@70",
        "--swap-backend",
        "cpu@131",
    ]
    actual = logits.trace(aprhost, family(name).folder, IDS, *swaps)
    for part in (slice(70, 131), slice(131, None)):
        assert logits.mean_kl(family(name).logits[part], actual[part]) < logits.FLOAT_KL_BOUND


@pytest.mark.parametrize(
    ("name", "cache_bytes"),
    [
        # Two windowed layers with a head of 32 and a full one with a head of 64; the others share those.
        # Unscaled attention has a float32 cache.
        ("gemma4", (2 * WINDOW * 32 + 1024 * 64) * 2 * 4),
        # One full layer, and three with 6 states of 32 by 32 and three earlier rows of 10 heads.
        ("qwen3.5", 1024 * 2 * 32 * 2 * 2 + 3 * (6 * 32 * 32 + 3 * 10 * 32) * 4),
    ],
)
def test_inspect_counts_only_the_cache_that_is_kept(aprhost, family, name, cache_bytes):
    assert aprhost.json("inspect", family(name).folder)["network"]["memory"]["cache_bytes"] == cache_bytes
