"""The run command on seeded models, against transformers."""

import json
import pty
import shutil
import signal
import subprocess

import pytest
import transformers
from support.generation import greedy_reply
from support.seeded import make_model, write_gguf
from support.terminal import read_all

PROMPT = "the lazy fox"


@pytest.fixture(scope="module")
def model(seeded):
    return seeded("llama")


@pytest.fixture(scope="module")
def tokenizer(model):
    return transformers.AutoTokenizer.from_pretrained(model.folder)


@pytest.fixture(scope="module")
def reply(aprhost, model):
    return aprhost.json("run", model.gguf, "-p", PROMPT, "-n", 24, "--ignore-eos")


@pytest.mark.parametrize("source", ["folder", "gguf"])
def test_a_greedy_reply_equals_that_of_transformers(aprhost, model, tokenizer, source):
    ids = tokenizer.apply_chat_template([{"role": "user", "content": PROMPT}], add_generation_prompt=True)[
        "input_ids"
    ]
    result = aprhost.json(
        "run", getattr(model, source), "-p", PROMPT, "-n", 24, "--ignore-eos", "--backend", "reference"
    )
    assert result["prompt_tokens"] == ids
    assert result["tokens"] == greedy_reply(model.model, ids, 24)
    assert result["text"] == tokenizer.decode(result["tokens"])
    assert (result["finish_reason"], result["backend"]) == ("length", "reference")


def test_the_repeat_penalty_equals_that_of_transformers(aprhost, model):
    options = ["--repeat-penalty", 1.8, "--repeat-last-n", 1000, "--backend", "reference"]
    result = aprhost.json("run", model.gguf, "-p", PROMPT, "-n", 40, "--ignore-eos", *options)
    assert result["tokens"] == greedy_reply(model.model, result["prompt_tokens"], 40, repetition_penalty=1.8)
    assert result["tokens"] != greedy_reply(model.model, result["prompt_tokens"], 40)


def test_stdout_holds_only_the_reply(aprhost, model, reply):
    result = aprhost("run", model.gguf, "-n", 24, "--ignore-eos", stdin=PROMPT)
    assert result.stdout == reply["text"] + "\n"
    assert "backend: cpu" in result.stderr
    assert "cut at 24 tokens" in result.stderr


def test_a_seed_repeats_a_sampled_reply(aprhost, model):
    def sample(*options):
        return aprhost.json(
            "run", model.gguf, "-p", PROMPT, "-n", 16, "--ignore-eos", "--temperature", 1.5, *options
        )

    first = sample()
    assert sample("--seed", first["seed"], "--threads", 3)["tokens"] == first["tokens"]
    assert sample("--seed", 1)["tokens"] != sample("--seed", 2)["tokens"]


@pytest.mark.parametrize("option", [("--top-k", 1), ("--top-p", 0.0001), ("--min-p", 1)])
def test_the_narrowest_sampling_is_greedy(aprhost, model, reply, option):
    result = aprhost.json(
        "run", model.gguf, "-p", PROMPT, "-n", 24, "--ignore-eos", "--temperature", 2, *option
    )
    assert result["tokens"] == reply["tokens"]


def test_a_stop_string_that_spans_tokens_is_not_printed(aprhost, model, tokenizer, reply):
    pairs = (tokenizer.decode(reply["tokens"][i : i + 2]) for i in range(3, 22))
    stop = next(text for text in pairs if len(text) > 1 and text.isprintable() and "\ufffd" not in text)
    result = aprhost(
        "run", model.gguf, "-p", PROMPT, "-n", 24, "--ignore-eos", "--stop", "never", f"--stop={stop}"
    )
    assert result.stdout == reply["text"].split(stop)[0] + "\n"


def test_every_listed_eos_ends_the_reply(aprhost, model, reply, tmp_path):
    folder = shutil.copytree(model.folder, tmp_path / "model")
    eos = next(token for token in reply["tokens"][3:] if token < 300)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, eos]}))
    result = aprhost.json("run", folder, "-p", PROMPT)
    assert (result["tokens"], result["finish_reason"]) == (
        reply["tokens"][: reply["tokens"].index(eos)],
        "stop",
    )


def test_an_id_in_the_padding_does_not_fail_the_reply(aprhost, model):
    result = aprhost.json(
        "run", model.gguf, "-p", PROMPT, "-n", 200, "--ignore-eos", "--temperature", 100, "--seed", 1
    )
    assert max(result["tokens"]) >= 300
    assert "PAD" not in result["text"]


def test_a_full_context_is_announced(aprhost, model, reply):
    context = len(reply["prompt_tokens"]) + 5
    result = aprhost("run", model.gguf, "-p", PROMPT, "--context", context, "--ignore-eos", "--json")
    assert json.loads(result.stdout)["tokens"] == reply["tokens"][:5]
    assert f"the context of {context} tokens is full" in result.stderr


def test_a_prompt_longer_than_the_context_is_refused(aprhost, model):
    message = aprhost.refusal("run", model.gguf, "--raw", "-p", "<|im_end|>" * 1500, status=8)
    assert "1500 tokens" in message
    assert "context of 1024" in message


@pytest.mark.parametrize("temperature", [0, 0.8])
def test_drafts_leave_the_reply_unchanged(aprhost, model, tmp_path, temperature):
    def run(draft):
        options = ["-n", 150, "--ignore-eos", "--temperature", temperature, "--seed", 1, "--draft", draft]
        return aprhost.json("run", model.gguf, "-p", PROMPT, *options)["tokens"]

    assert run("off") == run("lookup") == run(write_gguf(model.model, tmp_path / "small.gguf", "Q4_0"))


def test_a_draft_model_with_another_tokenizer_is_refused(aprhost, model, tmp_path):
    folder = shutil.copytree(model.folder, tmp_path / "other")
    description = json.loads((folder / "tokenizer.json").read_text())
    vocab = description["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]
    (folder / "tokenizer.json").write_text(json.dumps(description))
    assert "same tokenizer" in aprhost.refusal("run", model.folder, "-p", "a", "--draft", folder, status=5)


def test_ctrl_c_ends_the_reply_and_keeps_what_was_written(aprhost, tmp_path):
    path = write_gguf(make_model("llama", max_position_embeddings=10**6), tmp_path / "model.gguf")
    command = [aprhost.path, "run", path, "-p", PROMPT, "-n", "500000", "--context", "500000", "--ignore-eos"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        first = process.stdout.read(1)  # It streams: the whole reply would take hours.
        process.send_signal(signal.SIGINT)
        rest, errors = process.communicate(timeout=120)
    assert process.returncode == -signal.SIGINT
    assert (first + rest).decode().endswith("\n")
    assert b"reply: " in errors


def test_control_characters_do_not_reach_a_terminal(aprhost, model):
    options = [
        "run",
        model.gguf,
        "-p",
        PROMPT,
        "-n",
        "400",
        "--ignore-eos",
        "--temperature",
        "100",
        "--seed",
        "1",
    ]
    assert "\x1b" in aprhost(*options).stdout
    reader, writer = pty.openpty()
    subprocess.run([aprhost.path, *options], stdout=writer, check=True)
    shown = read_all(reader, writer)
    assert b"\\x" in shown
    assert b"\x1b" not in shown


def test_a_full_disk_is_an_error(aprhost, model):
    with open("/dev/full", "wb") as full:
        result = subprocess.run(
            [aprhost.path, "run", model.gguf, "-p", PROMPT], stdout=full, stderr=subprocess.PIPE
        )
    assert result.returncode == 7
    assert b"standard output" in result.stderr
