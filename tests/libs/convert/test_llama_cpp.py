"""llama.cpp reads what aprhost writes."""

import json
import subprocess

import numpy as np
import pytest
import tokenizers
from support.files import stored_tensors
from support.llama_cpp import quantize
from support.logits import FLOAT_KL_BOUND, mean_kl, trace

pytestmark = pytest.mark.slow

TEXT = "<|im_start|>user\nIt's 3333+777, naïve 你好 🦙<|im_end|>\n<|endoftext|>  two spaces"
IDS = [1, 40, 299, 7, 150, 33, 2, 260]


def peer_ids(llama_cpp, path, text):
    command = [
        llama_cpp / "build/bin/llama-tokenize",
        "-m",
        path,
        "--stdin",
        "--ids",
        "--no-bos",
        "--no-escape",
    ]
    return json.loads(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)


@pytest.mark.parametrize("name", ["smollm2", "gpt2"])
def test_it_runs_our_gguf_as_it_runs_its_own(
    aprhost, llama_cpp, peer_gguf, peer_logits, request, tmp_path, name
):
    folder, ours = request.getfixturevalue(name), tmp_path / "m.gguf"
    aprhost("convert", folder, ours, "--quantize", "f32")
    expected = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT).ids
    assert peer_ids(llama_cpp, ours, TEXT) == expected == aprhost.json("tokenize", ours, "-p", TEXT)
    same = stored_tensors(ours) == stored_tensors(peer_gguf(name, "F32"))
    assert same
    assert np.array_equal(
        peer_logits(ours, expected, False), peer_logits(peer_gguf(name, "F32"), expected, False)
    )


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])
def test_it_runs_our_seeded_ggufs(aprhost, peer_logits, seeded, tmp_path, architecture):
    aprhost("convert", seeded(architecture).folder, tmp_path / "m.gguf")
    ours = trace(aprhost, tmp_path / "m.gguf", IDS, "--backend", "reference")
    assert mean_kl(ours, peer_logits(tmp_path / "m.gguf", IDS, False)) < FLOAT_KL_BOUND


def test_it_runs_and_requantizes_our_bf16_gguf(aprhost, llama_cpp, peer_logits, smollm2, tmp_path):
    ours = tmp_path / "m.gguf"
    aprhost("convert", smollm2, ours)
    # Its activations are rounded to 16 bits with these weights.
    assert mean_kl(trace(aprhost, ours, IDS), peer_logits(ours, IDS, False)) < 2e-3

    theirs = quantize(llama_cpp, ours, tmp_path / "q8_0.gguf", "Q8_0")
    result = aprhost("validate", theirs)
    assert "aprhost.hashes is ignored" in result.stderr and "probes give their ids" in result.stdout
    assert aprhost.json("rosetta", "verify", theirs, "--work-dir", tmp_path)["identical"]


def test_it_reads_our_sentencepiece_vocabulary(aprhost, llama_cpp, test_data, tmp_path):
    import sentencepiece

    model = test_data("vocab/mistral/tokenizer.model.v1")
    (tmp_path / "tokenizer.model").symlink_to(model)
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    aprhost("convert", tmp_path, tmp_path / "m.gguf")
    text = "It's 3333+777, naïve 你好 🦙"
    assert peer_ids(llama_cpp, tmp_path / "m.gguf", text) == sentencepiece.SentencePieceProcessor(
        str(model)
    ).encode(text)


def test_we_read_its_split_files(aprhost, llama_cpp, seeded, tmp_path):
    source = seeded("llama").gguf
    command = [llama_cpp / "build/bin/llama-gguf-split", "--split-max-tensors", "8", source, tmp_path / "m"]
    subprocess.run(command, check=True, capture_output=True)
    assert np.array_equal(
        trace(aprhost, tmp_path / "m-00001-of-00003.gguf", IDS), trace(aprhost, source, IDS)
    )
