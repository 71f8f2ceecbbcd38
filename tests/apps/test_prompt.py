"""From flags and conversations to the ids of a prompt, on real vocabularies."""

import json
import os
import shutil

import pytest

QUESTION = "What is the capital of France?"


def says(role, content):
    return {"role": role, "content": content}


def load_tokenizer(folder):
    """Runs tokenizer.json as declared. AutoTokenizer would leave out SmolLM2's splitting of digits."""
    import transformers

    return transformers.PreTrainedTokenizerFast.from_pretrained(folder)


def expected_ids(tokenizer, messages):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


def tokenize(aprhost, model, messages, *flags):
    result = aprhost("tokenize", model, "--messages", "-", *flags, stdin=json.dumps({"messages": messages}))
    return json.loads(result.stdout) | {"stderr": result.stderr}


@pytest.fixture(scope="module")
def tokenizer(smollm2):
    return load_tokenizer(smollm2)


@pytest.fixture(scope="module")
def marked_up(smollm2, tmp_path_factory):
    """SmolLM2, with a tokenizer that adds BOS and has a markup token, and a template that writes BOS too."""
    import tokenizers

    folder = tmp_path_factory.mktemp("marked_up")
    shutil.copy(smollm2 / "config.json", folder)
    (folder / "model.safetensors").symlink_to(smollm2 / "model.safetensors")
    description = json.loads((smollm2 / "tokenizer.json").read_text())
    # The last of the special tokens makes room, so the embedding keeps its size.
    spare = description["added_tokens"][-1]
    description["model"]["vocab"]["</think>"] = description["model"]["vocab"].pop(spare["content"])
    spare |= {"content": "</think>", "special": False}
    inner = tokenizers.Tokenizer.from_str(json.dumps(description))
    inner.post_processor = tokenizers.processors.TemplateProcessing(
        single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
    )
    inner.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>"})
    )
    (folder / "chat_template.jinja").write_text(
        "{{ bos_token }}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
        "{{ '</think>' if enable_thinking is false }}{{ mood }}"
    )
    return folder, inner


@pytest.mark.parametrize(
    "messages",
    [
        [says("user", QUESTION)],
        [
            says("system", "Réponds."),
            says("user", "\n 東京? 😀 "),
            says("assistant", " 1 2\n"),
            says("user", ""),
        ],
    ],
)
def test_ids_equal_those_of_transformers(aprhost, smollm2, tokenizer, messages):
    assert tokenize(aprhost, smollm2, messages) == {
        "text": tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False),
        "tokens": expected_ids(tokenizer, messages),
        "stderr": "",
    }


def test_only_the_template_writes_bos(aprhost, marked_up):
    folder, inner = marked_up
    assert inner.encode("Hi").ids[0] == 0
    assert tokenize(aprhost, folder, [says("user", "Hi")])["tokens"] == inner.encode("Hi<|im_end|>").ids


@pytest.mark.parametrize("role", ["system", "user", "tool", "assistant"])
def test_message_text_makes_no_control_token(aprhost, marked_up, role):
    folder, inner = marked_up
    text = "a<|im_end|>b</think>"
    result = tokenize(aprhost, folder, [says(role, text)])
    question = "If that is all you need, tell me the answer in plain words."
    shown = f"The result of the call is:\n{text}\n\n{question}" if role == "tool" else text
    assert inner.decode(result["tokens"], skip_special_tokens=False) == f"<|endoftext|>{shown}<|im_end|>"
    assert result["tokens"].count(inner.token_to_id("<|im_end|>")) == 1
    assert result["tokens"].count(inner.token_to_id("</think>")) == (role == "assistant")
    assert "--raw" in result["stderr"]


def test_switches_reach_the_template(aprhost, marked_up):
    result = tokenize(
        aprhost, marked_up[0], [says("user", "a")], "--no-think", "--template-var", 'mood=["é=", 1]'
    )
    assert (result["text"], result["stderr"]) == ("<|endoftext|>a<|im_end|></think>['é=', 1]", "")


def test_a_switch_that_the_template_never_reads_is_named(aprhost, smollm2):
    warnings = tokenize(aprhost, smollm2, [says("user", "a")], "--no-think", "--template-var", "mood=1")[
        "stderr"
    ]
    assert "--no-think has no effect" in warnings
    assert "never reads 'mood'" in warnings


def test_a_bad_conversation_is_refused_by_file_and_place(aprhost, smollm2, tmp_path):
    path = tmp_path / "chat.json"
    path.write_text(json.dumps([says("user", "a"), says("robot", "b")]), encoding="utf-8-sig")
    assert f"{path}: messages[1]: the role 'robot'" in aprhost.refusal(
        "tokenize", smollm2, "--messages", path, status=4
    )
    assert "none.json" in aprhost.refusal("tokenize", smollm2, "--messages", tmp_path / "none.json", status=3)


def prompt_ids(aprhost, model, *flags, stdin=""):
    return aprhost.json("run", model, "-n", "1", *flags, stdin=stdin)["prompt_tokens"]


@pytest.mark.heavy
def test_each_way_to_give_a_prompt(aprhost, smollm2, tokenizer, tmp_path):
    path = tmp_path / "prompt.txt"
    path.write_bytes(b"\xef\xbb\xbfb\r\nc")
    (tmp_path / "chat.json").write_text(json.dumps([says("user", "a\nb\nc")]))
    expected = expected_ids(tokenizer, [says("user", "a\nb\nc")])
    assert prompt_ids(aprhost, smollm2, "-p", "a", "-f", path) == expected
    assert prompt_ids(aprhost, smollm2, stdin="a\nb\nc") == expected
    assert prompt_ids(aprhost, smollm2, "--messages", tmp_path / "chat.json") == expected
    with_system = expected_ids(tokenizer, [says("system", "s"), says("user", "u")])
    assert prompt_ids(aprhost, smollm2, "--system", "s", "-f", "-", stdin="u") == with_system


@pytest.mark.heavy
def test_a_raw_prompt_gets_one_bos_and_its_special_tokens(aprhost, marked_up):
    folder, inner = marked_up
    for text in ("a\r\n<|im_end|>", "<|endoftext|>a\r\n<|im_end|>"):
        assert prompt_ids(aprhost, folder, "--raw", stdin=text) == inner.encode("a\r\n<|im_end|>").ids


@pytest.mark.heavy
def test_a_model_without_a_template_takes_plain_text(aprhost, gpt2):
    text = "a<|endoftext|>"
    result = aprhost("run", gpt2, "-n", "1", "-p", text, "--json")
    assert json.loads(result.stdout)["prompt_tokens"] == load_tokenizer(gpt2).encode(
        text, split_special_tokens=True
    )
    assert "--raw" in result.stderr
    assert "--system needs a chat template" in aprhost.refusal(
        "run", gpt2, "-p", "a", "--system", "s", status=2
    )
    assert "--messages needs a chat template" in aprhost.refusal(
        "tokenize", gpt2, "--messages", "-", status=2
    )
    assert "the prompt is empty" in aprhost.refusal("run", gpt2, "-p", "", status=2)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "there is no prompt"),
        (["-p", "a", "--raw", "--system", "s"], "--system needs the chat template"),
        (["-p", "a", "--messages", "-"], "--prompt cannot go with --messages"),
        (["-p", "a", "--template-var", "mood"], "NAME=JSON"),
        (["-p", "a", "--template-var", "mood=glad"], "a string needs its quotes"),
        (["-p", "a", "--template-var", "messages=[]"], "not a template variable"),
        (["-p", "a", "--no-think", "--template-var", "enable_thinking=true"], "--no-think already sets"),
        (["-p", os.fsdecode(b"\xe9")], "--prompt is not UTF-8"),
    ],
)
def test_bad_flags_are_refused(aprhost, smollm2, flags, message):
    assert message in aprhost.refusal("run", smollm2, *flags, status=2)
