"""A reply stops at the token that the chat template writes after one, whatever that token is called."""

import json
import re

import gguf
import pytest
from support.scripted import write_scripted
from support.seeded import make_tokenizer
from support.server import Server
from support.tiny import write_tiny
from support.vocabularies import write_folder

CONTROL = ["<|user|>", "<|bot|>", "<|over|>", "<|done|>"]
TURNS = (
    "{% for m in messages %}{{ '<|user|>' if m.role == 'user' else '<|bot|>' }}{{ m.content }}END{% endfor %}"
)
ASK = "{{ '<|bot|>' if add_generation_prompt }}"
# Each with the tokens that stop a reply beside the EOS.
TEMPLATES = {
    "plain": (TURNS.replace("END", "<|over|>\n") + ASK, ["<|over|>"]),
    "put together": (TURNS.replace("END", "{{ ' <|' + 'over|>' }}") + ASK, ["<|over|>"]),
    "not special": (TURNS.replace("END", "\n\n<fin>") + ASK, ["<fin>"]),
    "after a tag": (TURNS.replace("END", "</think><fin><|over|>") + ASK, ["<|over|>"]),
    "before the EOS": (TURNS.replace("END", "<|over|>{{ eos_token }}") + ASK, []),
    "phi": (
        TURNS.replace("END", "<|over|>") + ASK + "{{ eos_token if not add_generation_prompt }}",
        ["<|over|>"],
    ),
    "gpt-oss": (
        TURNS.replace("END", "{{ '<|done|>' if loop.last and m.role != 'user' else '<|over|>' }}") + ASK,
        ["<|done|>"],
    ),
    "glm": (TURNS.replace("END", "") + ASK, ["<|user|>"]),
    "always asks": (TURNS.replace("END", "") + "<|bot|>", ["<|user|>"]),
    "only text": ("{% for m in messages %}{{ m.role }}: {{ m.content }}\n\n{% endfor %}", []),
    "never ends": ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", []),
}


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer = make_tokenizer()
    tokenizer.add_special_tokens(CONTROL)
    tokenizer.add_tokens(["<fin>", "</think>", "\n\n"])
    return tokenizer


def write(folder, tokenizer, template):
    files = {"tokenizer_config_json": {"eos_token": "<|endoftext|>"}, "chat_template_jinja": template}
    return write_folder(write_tiny(folder), tokenizer_json=tokenizer.to_str(), **files)


def stops(aprhost, model):
    return aprhost.json("manifest", model)["tokenizer"]["stop_tokens"]


def gguf_stops(path):
    fields = gguf.GGUFReader(path).fields
    found = [fields.get(f"tokenizer.ggml.{kind}_token_id") for kind in ("eos", "eot", "eom")]
    return sorted(field.contents() for field in found if field)


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_token_after_an_answer_stops_a_reply(aprhost, tokenizer, tmp_path, name):
    template, ends = TEMPLATES[name]
    model = write(tmp_path / "model", tokenizer, template)
    assert stops(aprhost, model) == [0, *map(tokenizer.token_to_id, ends)]


def test_a_conversion_tells_other_tools_even_if_it_has_too_few_keys(aprhost, tokenizer, tmp_path):
    model, over = (
        write(tmp_path / "model", tokenizer, TEMPLATES["plain"][0]),
        tokenizer.token_to_id("<|over|>"),
    )
    write_folder(model, generation_config_json={"eos_token_id": [0, 1, 2]})
    aprhost("convert", model, tmp_path / "m.gguf")
    assert gguf_stops(tmp_path / "m.gguf") == [0, 1, over]
    assert stops(aprhost, tmp_path / "m.gguf") == [0, 1, 2, over]


def test_every_front_end_stops_there(aprhost, tmp_path):
    template = "{% for m in messages %}{{ m.content }}<fin>{% endfor %}Answer:"
    model = write_scripted(tmp_path / "m.gguf", ["Yes", "<fin>", "more"], template, markup=["<fin>"])
    assert aprhost("run", model, "-p", "Hi").stdout == "Yes\n"
    assert aprhost("chat", model, stdin="Hi\n").stdout.strip() == "Yes"
    with Server(aprhost, model) as server:
        choice = server.chat(messages=[{"role": "user", "content": "Hi"}], temperature=0).json()["choices"][0]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Yes", "stop")


@pytest.mark.parametrize(
    ("name", "end"),
    [
        ("Qwen-Qwen3", "<|im_end|>"),
        ("google-gemma-3-it", "<end_of_turn>"),
        ("meta-llama-Llama-3.1-8B-Instruct", "<|eot_id|>"),
        ("microsoft-Phi-3.5-mini-instruct", "<|end|>"),
        ("openai-gpt-oss-120b", "<|return|>"),
        ("ibm-granite-granite-3.3-2B-Instruct", "<|end_of_text|>"),
    ],
)
def test_real_templates_with_their_tokens_renamed(aprhost, test_data, tmp_path, name, end):
    tag = re.compile(r"<\|\w+\|>|<\w+_of_turn>")

    def rename(text):
        return tag.sub(lambda found: f"<x{found[0].encode().hex()}>", text)

    source, tokenizer = test_data(f"templates/{name}.jinja").read_text(), make_tokenizer()
    tokenizer.add_special_tokens([rename(piece) for piece in sorted(set(tag.findall(source)))])
    model = write(tmp_path / "model", tokenizer, rename(source))
    assert stops(aprhost, model) == [0, tokenizer.token_to_id(rename(end))]


@pytest.mark.parametrize(("stated", "expected"), [(5, [2]), ([5, 0], [0, 2]), (9999, [2]), ([2, 5], [2, 5])])
def test_text_in_config_json_stops_only_beside_the_tokenizers_own_eos(aprhost, tmp_path, stated, expected):
    """Token 5 is '#', and the tokenizer's EOS is 2. There is no generation_config.json."""
    model = write_tiny(tmp_path / "model", eos_token_id=stated)
    assert stops(aprhost, model) == expected
    log = aprhost("convert", model, tmp_path / "m.gguf").stderr
    assert ("not stopping on token 5 ('#')" in log) == (stated in (5, [5, 0]))
    assert gguf_stops(tmp_path / "m.gguf") == stops(aprhost, tmp_path / "m.gguf") == expected


def test_an_eos_that_the_model_has_and_the_tokenizer_lacks_is_refused(aprhost, tmp_path):
    model = write_tiny(tmp_path / "model", eos_token_id=310)
    assert "config.json: eos_token_id is 310" in aprhost.refusal("run", model, "-p", "Hi", status=4)


@pytest.mark.parametrize("last", ["<|return|>", "<|flush|>"])
def test_the_end_of_a_channel_stops_no_reply(aprhost, tmp_path, last):
    """Solar's template, and the first of gpt-oss, close an answer as they close the reasoning."""
    tokenizer = make_tokenizer()
    tokenizer.add_special_tokens([*CONTROL, "<|end|>", last])
    assert stops(aprhost, write(tmp_path / "model", tokenizer, TURNS.replace("END", "<|end|>") + ASK)) == [0]


def test_a_line_break_in_config_json_is_meant(aprhost, tmp_path):
    (line_break,) = make_tokenizer().encode("\n").ids
    assert stops(aprhost, write_tiny(tmp_path / "model", eos_token_id=line_break)) == [2, line_break]


STEERING = ["<user>", "<ASSISTANT>", "<reasoning>", "</seed:think>", "<minimax:tool_call>", "<reserved_106>"]
STEERING += ["<<SYS>>", "[gMASK]", "<用户>", "◁think▷", "<start_function_call>", "<s>", "<q1>"]
TEXT = ["<table>", "<gene>", "[C@@H]", "C++", "<=>"]


def test_a_message_makes_the_added_tokens_that_are_text_and_no_others(aprhost, tmp_path):
    """<s> is the BOS, and the template puts <q1> together. None of these is special."""
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(STEERING + TEXT)
    template = "{% for m in messages %}{{ '<q' ~ loop.index ~ '>' ~ m.content }}<|im_end|>{% endfor %}"
    model = write(tmp_path / "model", tokenizer, template)
    messages = json.dumps([{"role": "user", "content": " ".join(STEERING + TEXT)}])
    ids = aprhost.json("tokenize", model, "--messages", "-", stdin=messages)["tokens"]
    assert [tokenizer.id_to_token(token) for token in ids if token >= 300] == ["<q1>", *TEXT]
