"""Rounding decides no verdict: not a near tie in `qa`, nor a step of a float type in `diff`."""

import numpy as np
import pytest
from support import faults, files
from support.scripted import WIDTH, write_scripted
from support.tiny import tiny_tensors, write_tiny

RIGHT = " 4, hey Paris"


@pytest.mark.parametrize(("lead", "passes"), [(-0.04, True), (0.04, True), (0.3, True), (2, False)])
def test_a_near_tie_does_not_turn_the_golden_verdict(aprhost, gates, tmp_path, lead, passes):
    """After "It is", the model prefers a wrong answer to the right one by `lead` in the logits."""
    scripted = write_scripted(tmp_path / "scripted.gguf", ["It is", RIGHT, " five"])
    stored = {
        name: np.frombuffer(data, np.float32) for name, (_, _, data) in files.stored_tensors(scripted).items()
    }
    output = stored["output.weight"].reshape(-1, WIDTH).copy()
    right, wrong, end = 258, 259, 260
    # The final norm scales a token's one dimension to the square root of the width.
    output[wrong] = output[right] * (1 + lead / (8 * np.sqrt(WIDTH)))
    output[end, 2] = 8
    model = files.rewrite_gguf(scripted, tmp_path / "tied.gguf", tensors={"output.weight": (output, None)})
    assert (RIGHT in aprhost("run", model, "-p", "What is 2+2?").stdout) == (lead < 0)
    gate = gates(model, "golden_output", status=0 if passes else 5)["golden_output"]
    assert ("near tie" in gate["message"]) == (passes and lead > 0)
    assert passes or "\"It is five\": it lacks '4'" in gate["message"]


def merge(folder, dtype, mix):
    """The same two models, merged by one of two formulas that differ only in their rounding."""
    import torch
    from safetensors.torch import save_file

    a = {name: torch.from_numpy(values) for name, values in tiny_tensors(width=256).items()}
    write_tiny(folder, tiny_tensors(width=256))
    merged = {name: mix(values, values.flip(0)).to(getattr(torch, dtype)) for name, values in a.items()}
    save_file(merged, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_two_merges_differ_by_rounding(diff, tmp_path, dtype):
    a = merge(tmp_path / "a", dtype, lambda x, y: 0.7 * x.bfloat16().float() + 0.3 * y.bfloat16().float())
    b = merge(tmp_path / "b", dtype, lambda x, y: x.bfloat16().float().lerp(y.bfloat16().float(), 0.3))
    report = diff(a, b, "--no-run")
    assert (report["verdict"], report["findings"]) == ("rounding", [])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_so_do_adapters_that_are_merged_in_the_weights_type_and_in_f32(diff, tmp_path, dtype):
    import torch

    def narrow(values):
        return values.to(getattr(torch, dtype))

    a = merge(tmp_path / "a", dtype, lambda x, y: narrow(x) + narrow(y / 10))
    b = merge(tmp_path / "b", dtype, lambda x, y: narrow(x).float() + y / 10)
    report = diff(a, b, "--no-run")
    assert (report["verdict"], report["findings"]) == ("rounding", [])
    assert diff(a, merge(tmp_path / "base", dtype, lambda x, y: x), "--no-run")["verdict"] == "different"


@pytest.mark.parametrize("name", ["mlp.up_proj.weight", "model.norm.weight"])
@pytest.mark.parametrize(("bit", "verdict"), [(0, "rounding"), (1, "different"), (15, "different")])
def test_one_step_of_bf16_is_rounding_and_two_are_not(diff, copy, tmp_path, name, bit, verdict):
    def flip(values):
        values.reshape(-1).view(np.uint32)[5] ^= 1 << (16 + bit)
        return values

    a = merge(tmp_path / "a", "bfloat16", lambda x, y: x)
    b = copy(a)
    faults.edit_tensors(b, name, flip)
    report = diff(a, b, "--no-run")
    assert report["verdict"] == verdict
    assert [finding["cause"] for finding in report["findings"]] == ["flipped_bit"] * (verdict == "different")


def test_a_greeting_may_be_answered_without_a_greeting(gates, tmp_path):
    model = write_scripted(tmp_path / "model.gguf", ["I'm doing great, thanks for asking!", " 4, Paris"])
    assert gates(model, "golden_output")["golden_output"]["passed"]
