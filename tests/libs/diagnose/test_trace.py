"""`trace`, `run --trace` and `perplexity` against transformers, and how tables look."""

import os
import pty
import subprocess
import tomllib

import numpy as np
import pytest
import torch
from support import faults, files, logits
from support.seeded import make_tokenizer, write_gguf
from support.terminal import read_all

PROMPT = "<|im_start|>user\nWhat is 2+2?<|im_end|>\n<|im_start|>assistant\n"


def test_the_stages_need_no_weights(aprhost, seeded, copy):
    folder = copy(seeded("llama").folder)
    (folder / "model.safetensors").unlink()
    report, expected = aprhost.json("trace", folder), make_tokenizer().encode(PROMPT)
    assert report["prompt"] == report["decoded"] == PROMPT
    assert [(token["id"], token["piece"]) for token in report["tokens"]] == list(
        zip(expected.ids, expected.tokens, strict=True)
    )
    assert [token["piece"] for token in report["stop_tokens"]] == ["<|im_end|>"]
    assert "layers" not in report


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_the_payload_is_that_of_transformers(aprhost, seeded, backend):
    model, text = seeded("llama"), "the lazy dog, " * 30
    report = aprhost.json("trace", model.gguf, "--payload", "-p", text, "-n", 4, "--backend", backend)
    ids = torch.tensor([[token["id"] for token in report["tokens"]]])
    assert ids.shape[1] > 64  # More than one step.
    with torch.no_grad():
        expected = model.model(ids, output_hidden_states=True)
        reply = model.model.generate(ids, max_new_tokens=4, do_sample=False)[0, ids.shape[1] :].tolist()
    layers = {layer["layer"]: layer for layer in report["layers"]}
    assert list(layers) == ["input", "blk.0", "blk.1", "output"]
    for name, values in [
        ("input", expected.hidden_states[0]),
        ("blk.0", expected.hidden_states[1]),
        ("output", expected.logits),
    ]:
        figures = torch.stack(
            [values.min(), values.max(), values.mean(), values.square().mean().sqrt()]
        ).tolist()
        assert [layers[name][key] for key in ["min", "max", "mean", "rms"]] == pytest.approx(
            figures, abs=0.02
        )
    top = expected.logits[0, -1].softmax(-1).topk(5)
    assert [token["id"] for token in report["top_tokens"]] == top.indices.tolist()
    assert [token["probability"] for token in report["top_tokens"]] == pytest.approx(
        top.values.tolist(), abs=0.01
    )
    assert [token["id"] for token in report["reply"]["tokens"]] == reply
    assert report["anomaly"] is None


@pytest.mark.parametrize(
    ("layer", "change", "cause"),
    [
        (1, faults.with_value(np.nan, 3, 5), "NaN at position 0"),
        (1, faults.with_value(1e30, 3, 5), "out of scale"),
        (1, lambda w: w * 1000, "out of scale"),
        (0, lambda w: w * 1000, "out of scale"),
        (1, np.zeros_like, "zero"),
    ],
)
def test_the_first_unsound_value_is_flagged(aprhost, seeded, copy, layer, change, cause):
    folder = copy(seeded("llama").folder)
    faults.edit_tensors(folder, f"{layer}.mlp.up_proj.weight", change)
    report = aprhost.json("trace", folder, "--payload", "--backend", "reference", status=5)
    assert report["anomaly"].startswith(f"blk.{layer}.ffn_up (matmul): ")
    assert cause in report["anomaly"]
    assert [row["node"] for row in report["layers"] if row["flagged"]] == [f"blk.{layer}.ffn_up (matmul)"]
    result = aprhost("trace", folder, "--payload", "--backend", "cpu", status=5)
    assert f"blk.{layer}" in result.stderr
    assert "flagged" in result.stdout


def test_one_layer_in_full(aprhost, seeded):
    model = seeded("llama").gguf
    rows = aprhost.json("trace", model, "--payload", "--layer", 1, "--backend", "reference", "-n", 0)[
        "layers"
    ]
    assert {row["layer"] for row in rows} == {"blk.1"}
    assert {"blk.1.attn_q (matmul)", "blk.1 (attention)", "blk.1 (silu)"} <= {row["node"] for row in rows}
    assert "--payload" in aprhost.refusal("trace", model, "--layer", 1, status=2)


def test_run_traces_to_stderr_and_answers_the_same(aprhost, seeded):
    command = ["run", seeded("llama").gguf, "-p", "the dog", "-n", 8]
    result = aprhost(*command, "--trace")
    assert result.stdout == aprhost(*command).stdout
    for part in ["'<|im_start|>'", "blk.1 (add)", "Top tokens"]:
        assert part in result.stderr


def surprise_and_logits(model, chunks):
    rows = np.concatenate([logits.oracle(model, chunk)[:-1] for chunk in chunks])
    following = np.concatenate([chunk[1:] for chunk in chunks])
    return -logits.log_probabilities(rows)[np.arange(len(rows)), following], rows


def test_perplexity_and_divergence_are_those_of_transformers(aprhost, seeded, tmp_path):
    model, text = seeded("llama"), tmp_path / "text.txt"
    rounded = write_gguf(model.model, tmp_path / "q4_0.gguf", "Q4_0")
    text.write_text(logits.PROSE[:600])
    ids = make_tokenizer().encode(logits.PROSE[:600]).ids
    chunks = [ids[start : start + 200] for start in range(0, len(ids), 200)]
    exact, p = surprise_and_logits(model.model, chunks)
    surprise, q = surprise_and_logits(
        logits.with_weights_of(logits.load_oracle(model.folder), rounded), chunks
    )

    options = ["-f", text, "--context", 200, "--backend", "reference"]
    report = aprhost.json("perplexity", rounded, *options, "--against", model.folder)
    assert (report["tokens"], report["chunks"]) == (len(surprise), len(chunks))
    assert report["perplexity"] == pytest.approx(np.exp(surprise.mean()), rel=1e-4)
    error = np.exp(surprise.mean()) * surprise.std(ddof=1) / np.sqrt(len(surprise))
    assert report["perplexity_error"] == pytest.approx(error, rel=1e-3)
    assert report["against_perplexity"] == pytest.approx(np.exp(exact.mean()), rel=1e-4)
    assert report["kl_divergence"] == pytest.approx(logits.mean_kl(p, q), rel=1e-3)
    assert report["top_token_agreement"] == pytest.approx((p.argmax(-1) == q.argmax(-1)).mean())
    assert report["top_token_agreement"] < 1

    text.write_bytes(b"\xef\xbb\xbf" + logits.PROSE[:600].replace("\n", "\r\n").encode())
    assert aprhost.json("perplexity", rounded, *options)["perplexity"] == report["perplexity"]


def test_each_chunk_starts_with_the_bos(aprhost, seeded, tmp_path):
    def add_bos(writer):
        writer.add_bos_token_id(0)
        writer.add_add_bos_token(True)

    model = seeded("llama").model
    ids = make_tokenizer().encode(logits.PROSE).ids
    surprise, _ = surprise_and_logits(model, [[0, *ids[:19]], [0, *ids[19:38]]])
    path = write_gguf(model, tmp_path / "bos.gguf", edit=add_bos)
    options = ["--context", 20, "--chunks", 2, "--backend", "reference"]
    report = aprhost.json("perplexity", path, "-f", "-", *options, stdin=logits.PROSE)
    assert report["perplexity"] == pytest.approx(np.exp(surprise.mean()), rel=1e-4)


def test_perplexity_refuses(aprhost, seeded, copy):
    model = seeded("llama")
    broken, other = copy(model.folder), copy(model.folder)
    faults.edit_tensors(broken, "model.norm.weight", faults.with_value(np.nan, 0))
    faults.edit_json(other, "tokenizer.json", lambda t: t["model"]["vocab"].update(extra=300))
    text = {"stdin": "the lazy dog"}
    assert "-f FILE" in aprhost.refusal("perplexity", model.gguf, status=2)
    assert "too little" in aprhost.refusal("perplexity", model.gguf, "-f", "-", status=2)
    assert "not finite" in aprhost.refusal("perplexity", broken, "-f", "-", status=8, **text)
    assert "vocabulary" in aprhost.refusal(
        "perplexity", model.gguf, "-f", "-", "--against", other, status=5, **text
    )


def on_terminal(aprhost, *arguments, **environment):
    ours, theirs = pty.openpty()
    settings = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    subprocess.run(
        [aprhost.path, *arguments],
        stdout=theirs,
        env={**settings, "TERM": "xterm", **environment},
        check=True,
    )
    return read_all(ours, theirs).decode()


def test_colour_only_on_a_terminal(aprhost, seeded):
    model = seeded("llama").gguf
    assert "\x1b[32mpassed\x1b[0m" in on_terminal(aprhost, "validate", model)
    assert "\x1b" not in on_terminal(aprhost, "validate", model, NO_COLOR="1")
    assert "\x1b" not in on_terminal(aprhost, "validate", model, TERM="dumb")
    assert "\x1b" not in aprhost("validate", model).stdout


def test_columns_line_up_and_a_files_controls_are_escaped(aprhost, seeded, tmp_path):
    tensors = {"\u4e2d\u6587": np.zeros(1, np.float32), "e\u0301\x1b[2J": np.zeros(100, np.float32)}
    assert aprhost("tensors", files.write_gguf(tmp_path / "a.gguf", tensors)).stdout.splitlines() == [
        "name      type  shape   size",
        "\u4e2d\u6587      f32   [1]      4 B",
        "e\u0301\\x1b[2J  f32   [100]  400 B",
    ]
    model = seeded("llama").gguf
    template = "\x1b[2J\x9b\x07{{ messages[-1].content }}"
    hostile = files.rewrite_gguf(model, tmp_path / "b.gguf", {"tokenizer.chat_template": template})
    for result in [aprhost("trace", hostile), aprhost("diff", model, hostile, status=1)]:
        assert "\\x1b[2J\\x9b\\x07" in result.stdout
        assert not set("\x1b\x9b\x07") & set(result.stdout + result.stderr)


def test_no_report_passes_a_files_controls_on(aprhost, seeded, tmp_path):
    model, name = seeded("llama").gguf, "<é\x1b\x7f\x9b>"
    tokens = files.gguf_keys(model)["tokenizer.ggml.tokens"][1]
    tokens[2] = name  # The EOS.
    hostile = files.rewrite_gguf(model, tmp_path / "m.gguf", {"tokenizer.ggml.tokens": tokens})
    commands = [([command, hostile], 0) for command in ["inspect", "manifest", "trace", "validate"]]
    commands += [(["diff", model, hostile], 1), (["qa", hostile, "--skip-ollama", "--skip-throughput"], 5)]
    for command, status in commands:
        for form in [[], ["--json"]]:
            result = aprhost(*command, *form, status=status)
            assert not set("\x1b\x7f\x9b") & set(result.stdout + result.stderr), command
    assert name in [token["piece"] for token in aprhost.json("trace", hostile)["stop_tokens"]]
    manifest = tomllib.loads(aprhost("manifest", hostile).stdout)
    assert manifest["tokenizer"]["special_tokens"]["eos_token"] == name
