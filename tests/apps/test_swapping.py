"""Swapping backends in the middle of a reply, between `cpu` and each of the others."""

import json
import subprocess

import numpy as np
import pytest
from support import logits
from support.seeded import VOCABULARY

IDS = np.random.default_rng(3).integers(VOCABULARY, size=140).tolist()


@pytest.fixture(params=["reference", "vulkan", "cuda"])
def other(request):
    """A backend's name, and the options that make it available."""
    if request.param == "cuda":
        return "cuda", ["--add-plugins", request.getfixturevalue("cuda_emulation")]
    return request.param, []


def swaps(*entries):
    return [word for entry in entries for word in ("--swap-backend", entry)]


@pytest.mark.parametrize("replay", [False, True], ids=["moved", "replayed"])
def test_logits_after_a_swap_meet_the_bound(aprhost, seeded, other, tmp_path, replay):
    name, options = other
    model = seeded("llama").gguf
    options = [*options, "--backend", "cpu", *swaps(f"{name}@70", "cpu@130"), *["--swap-replay"] * replay]
    out = tmp_path / "logits.npy"
    errors = aprhost("trace", model, "--ids", "-", "--logits", out, *options, stdin=json.dumps(IDS)).stderr
    for count in (70, 130):
        assert (
            f"0 tokens moved, {count} replayed" if replay else f"{count} tokens moved, 0 replayed"
        ) in errors
    exact, actual = logits.trace(aprhost, model, IDS, "--backend", "reference"), np.load(out)
    for part in (slice(70, 130), slice(130, None)):
        assert logits.mean_kl(exact[part], actual[part]) < logits.FLOAT_KL_BOUND


def test_the_sampler_and_half_written_characters_survive(aprhost, seeded):
    command = ["run", seeded("llama").gguf, "-p", "fox", "-n", 120, "--ignore-eos", "--backend", "reference"]
    command += ["--temperature", 100, "--seed", 1, "--repeat-penalty", 1.3]
    plain = aprhost.json(*command)
    assert any(ord(character) > 127 and character != "\ufffd" for character in plain["text"])
    swapped = aprhost.json(*command, *swaps(*(f"reference@{n}" for n in range(120))))
    assert (swapped["tokens"], swapped["text"]) == (plain["tokens"], plain["text"])


def test_the_last_backend_is_reported(aprhost, seeded, other):
    name, options = other
    command = [
        "run",
        seeded("llama").gguf,
        "-p",
        "fox",
        "-n",
        6,
        "--ignore-eos",
        "--backend",
        "cpu",
        *options,
    ]
    assert aprhost.json(*command, *swaps(f"{name}@5"))["backend"] == name
    assert aprhost.json(*command, *swaps(f"{name}@6"))["backend"] == "cpu"


def test_a_failed_swap_leaves_the_old_backend_running(aprhost, seeded):
    command = ["run", seeded("llama").gguf, "-p", "fox", "-n", 8, "--ignore-eos", "--backend", "cpu"]
    result = aprhost(*command, *swaps("vulkan:99@3"))
    assert result.stdout == aprhost(*command).stdout
    assert "the swap failed, so the reply goes on on cpu" in result.stderr


@pytest.mark.parametrize(
    ("entry", "status"), [("cpu", 2), ("4", 2), ("cpu@", 2), ("cpu@-1", 2), ("tpu@4", 9)]
)
def test_a_bad_swap_is_refused_before_any_work(aprhost, entry, status):
    aprhost.refusal("run", "no-such-model", "-p", "a", *swaps(entry), status=status)


def ping_pong(name, count):
    return swaps(*(f"{'cpu' if n % 2 else name}@{n}" for n in range(count)))


def test_a_hundred_swaps(aprhost, seeded, other):
    """In the sanitizer build, a leak fails this."""
    name, options = other
    command = [
        "run",
        seeded("llama").gguf,
        "-p",
        "fox",
        "-n",
        100,
        "--ignore-eos",
        "--backend",
        "cpu",
        *options,
    ]
    assert aprhost(*command, *ping_pong(name, 100)).stderr.count(" moved, 0 replayed") == 100


@pytest.mark.heavy
def test_memory_does_not_grow_with_swaps(aprhost, seeded, other):
    """Mapped and device memory are out of the sanitizer's sight. Each program holds 5 MB of weights."""
    name, options = other

    def peak_kilobytes(count):
        command = [aprhost.path, "run", seeded("qwen2").gguf, "-p", "fox", "-n", str(count), "--ignore-eos"]
        command += ["--context", "128"]  # The working memory follows it.
        # A child's peak starts at its parent's, so a small parent has to stand in between.
        timed = ["/usr/bin/time", "-f", "%M", *command, "--backend", "cpu", *options, *ping_pong(name, count)]
        return int(subprocess.run(timed, capture_output=True, check=True).stderr.split()[-1])

    peak_kilobytes(20)  # Fills the caches of shaders, so that neither run below pays for compiling them.
    assert peak_kilobytes(100) - peak_kilobytes(20) < 15_000


@pytest.mark.slow
def test_a_real_reply_is_carried_through(aprhost, smollm2):
    command = [
        "run",
        smollm2,
        "-p",
        "What is the capital of France?",
        "-n",
        12,
        "--ignore-eos",
        "--backend",
        "cpu",
    ]
    swapped = aprhost(*command, *swaps("vulkan@4", "cpu@8"))
    assert swapped.stderr.count(" moved, 0 replayed") == 2
    assert swapped.stdout == aprhost(*command).stdout
    assert "Paris" in swapped.stdout


@pytest.mark.slow
@pytest.mark.parametrize("replay", [[], ["--swap-replay"]], ids=["moved", "replayed"])
def test_real_logits_after_a_swap_meet_the_bound(aprhost, smollm2, replay):
    ids = aprhost.json("tokenize", smollm2, "-p", logits.PROSE)[:96]
    exact = logits.trace(aprhost, smollm2, ids, "--backend", "reference")
    actual = logits.trace(aprhost, smollm2, ids, "--backend", "cpu", *swaps("vulkan@40", "cpu@72"), *replay)
    for part in (slice(40, 72), slice(72, None)):
        assert logits.mean_kl(exact[part], actual[part]) < logits.FLOAT_KL_BOUND
