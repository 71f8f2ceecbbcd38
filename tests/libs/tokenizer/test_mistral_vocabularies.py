"""Mistral's vocabularies give the ids of mistral-common, its own tokenizer."""

import importlib.resources
import json

import pytest
import tokenizers
from support import apr
from support.files import rewrite_gguf
from support.sentencepieces import Vocabulary
from support.vocabularies import (
    LLAMA3_PATTERN,
    assert_same,
    gguf_keys,
    random_texts,
    run_lines,
    write_folder,
    write_gguf,
)


def layout(before, after):
    return (
        "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}"
        f"{{{{ '{before}' + m.content + '{after}' }}}}"
        "{% else %}{{ ' ' + m.content + eos_token }}{% endif %}{% endfor %}"
    )


# The first version has been published with and without the space after <s>.
LAYOUTS = [("v3", "[INST] ", "[/INST]"), ("v1", " [INST] ", " [/INST]"), ("v1", "[INST] ", " [/INST]")]


@pytest.mark.parametrize("form", ["gguf", "folder", "apr"])
@pytest.mark.parametrize(("version", "before", "after"), LAYOUTS)
def test_no_second_space_follows_a_control_token(aprhost, test_data, tmp_path, form, version, before, after):
    vocabulary = Vocabulary(test_data(f"vocab/mistral/tokenizer.model.{version}").read_bytes())
    template, model = layout(before, after), tmp_path / f"m.{form}"
    if form == "gguf":
        write_gguf(model, vocabulary.gguf_keys(template) | {"add_space_prefix": True})
    elif form == "folder":
        vocabulary.write_folder(model, template)
    else:
        model.write_bytes(apr.build({"architecture": "llama", **vocabulary.apr_keys(template, False)}, {}))
    sample = test_data("vocab/mistral/no_tools/sample.json")
    expected = json.loads(test_data(f"vocab/mistral/no_tools/tokens_{version}.json").read_text())["tokens"]
    assert aprhost.json("tokenize", model, "--messages", sample)["tokens"] == expected
    texts = [" leading", "  two", *random_texts(100)]
    assert_same(texts, run_lines(aprhost, model, texts), vocabulary.oracle.encode(texts))


def test_a_folder_made_of_the_gguf_gives_those_ids_to_other_tools(aprhost, test_data, tmp_path):
    vocabulary = Vocabulary(test_data("vocab/mistral/tokenizer.model.v3").read_bytes())
    source = write_gguf(tmp_path / "m.gguf", vocabulary.gguf_keys(layout("[INST] ", "[/INST]")))
    aprhost("convert", source, tmp_path / "out")
    prompt = aprhost.json(
        "tokenize", tmp_path / "out", "--messages", test_data("vocab/mistral/no_tools/sample.json")
    )
    other = tokenizers.Tokenizer.from_file(str(tmp_path / "out/tokenizer.json"))
    expected = json.loads(test_data("vocab/mistral/no_tools/tokens_v3.json").read_text())["tokens"]
    assert prompt["tokens"] == other.encode(prompt["text"], add_special_tokens=False).ids == expected


@pytest.fixture(scope="module")
def published():
    return importlib.resources.files("mistral_common") / "data/tekken_240911.json"


@pytest.fixture(scope="module")
def tekken(published, tmp_path_factory):
    """Gives a folder with only a short tekken.json of a version, and mistral-common's tokenizer for it."""
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    whole = json.loads(published.read_text())

    def make(version):
        config = whole["config"] | {"version": f"v{version}", "default_vocab_size": 4000}
        file = {"config": config, "vocab": whole["vocab"][:3500]}
        if version > 7:
            names = [token["token_str"].value for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
            names += ["[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]", "[MODEL_SETTINGS]", "[/MODEL_SETTINGS]"]
            file["special_tokens"] = [
                {"rank": i, "token_str": n, "is_control": True} for i, n in enumerate(names)
            ]
        if version >= 15:
            effort = {"type": "enum", "accepts_none": True, "default": "none", "values": ["none", "high"]}
            file["model_settings_builder"] = {"reasoning_effort": effort}
        folder = write_folder(
            tmp_path_factory.mktemp("tekken"), tekken_json=file, config_json={"model_type": "mistral"}
        )
        return folder, MistralTokenizer.from_file(folder / "tekken.json")

    return make


def check_texts(aprhost, model, oracle, count):
    texts = ["It's 12345 camelCase/\n", *random_texts(count)]
    expected = [oracle.instruct_tokenizer.tokenizer.encode(text, bos=True, eos=False) for text in texts]
    assert_same(texts, run_lines(aprhost, model, texts, "--add-special"), expected)


def call(id, city):
    function = {"name": "weather", "arguments": json.dumps({"city": city})}
    return {"id": id, "type": "function", "function": function}


PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}}
PLAIN = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi [/INST]"},
    {"role": "assistant", "content": "Hello. "},
    {"role": "user", "content": "Two"},
    {"role": "user", "content": "in a row"},
]
WITH_TOOLS = {
    "messages": [
        *PLAIN,
        {"role": "assistant", "tool_calls": [call("a1b2c3d4e", "Zürich"), call("f5g6h7i8j", "Oslo")]},
        {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": '{"degrees": 21}'},
        {"role": "tool", "tool_call_id": "f5g6h7i8j", "content": 'It is "cold".'},
    ],
    "tools": [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}],
}


LATE_RESULT = WITH_TOOLS | {"messages": [WITH_TOOLS["messages"][i] for i in (0, 1, 2, 3, 4, 5, 7, 6)]}


def check_chat(aprhost, model, oracle):
    from mistral_common.protocol.instruct.request import ChatCompletionRequest

    for request in [{"messages": PLAIN}, WITH_TOOLS, LATE_RESULT]:
        expected = oracle.encode_chat_completion(ChatCompletionRequest.from_openai(**request)).tokens
        prompt = aprhost.json("tokenize", model, "--messages", "-", stdin=json.dumps(request))
        assert prompt["tokens"] == expected, prompt["text"]


@pytest.mark.parametrize("version", [3, 7, 11, 13, 15])
def test_a_folder_with_only_tekken_json(aprhost, tekken, version):
    folder, oracle = tekken(version)
    check_texts(aprhost, folder, oracle, 200)
    check_chat(aprhost, folder, oracle)
    assert aprhost.json("manifest", folder)["tokenizer"]["stop_tokens"] == [2]


def test_version_15_states_the_reasoning_effort(aprhost, tekken):
    from mistral_common.protocol.instruct.request import ChatCompletionRequest

    folder, oracle = tekken(15)
    request = ChatCompletionRequest.from_openai(messages=PLAIN, reasoning_effort="high")
    command, stdin = ["tokenize", folder, "--messages", "-", "--template-var"], json.dumps(PLAIN)
    prompt = aprhost.json(*command, 'reasoning_effort="high"', stdin=stdin)
    assert prompt["tokens"] == oracle.encode_chat_completion(request).tokens
    assert "one of none, high" in aprhost.refusal(*command, 'reasoning_effort="low"', stdin=stdin, status=2)


@pytest.mark.heavy
def test_the_published_tekken_json(aprhost, published, tmp_path):
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    write_folder(tmp_path, tekken_json=published.read_bytes())
    check_texts(aprhost, tmp_path, MistralTokenizer.from_file(tmp_path / "tekken.json"), 2000)


@pytest.fixture(scope="module")
def tekken_as_json(aprhost, tekken, tmp_path_factory):
    """The content of a tokenizer.json with the vocabulary of version 7, and the oracle."""
    folder, oracle = tekken(7)
    out = tmp_path_factory.mktemp("converted")
    aprhost("convert", folder, out / "m.gguf")
    check_chat(aprhost, out / "m.gguf", oracle)
    aprhost("convert", rewrite_gguf(out / "m.gguf", out / "n.gguf", {"aprhost.source": None}), out / "folder")
    return (out / "folder/tokenizer.json").read_text(), oracle


def test_the_wrong_pattern_in_mistrals_tokenizer_json_is_corrected(aprhost, tekken_as_json, tmp_path):
    file, oracle = json.loads(tekken_as_json[0]), tekken_as_json[1]
    file["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = LLAMA3_PATTERN
    write_folder(tmp_path, tokenizer_json=file)
    check_texts(aprhost, tmp_path, oracle, 200)
    assert "split pattern of Mistral's" in aprhost("tokenize", tmp_path, "-p", "a").stderr


@pytest.mark.parametrize("more", [{"pre": "default"}, {"tokenizer.chat_template": "mistral-v7-tekken"}])
def test_a_gguf_of_mistral_small_gets_what_it_lacks(aprhost, tekken_as_json, tmp_path, more):
    keys = gguf_keys(json.loads(tekken_as_json[0]), "tekken") | {"bos_token_id": 1, "eos_token_id": 2}
    check_chat(aprhost, write_gguf(tmp_path / "m.gguf", keys | more), tekken_as_json[1])


@pytest.mark.parametrize(
    ("config", "status", "complaint"),
    [
        ({"version": "v99"}, 6, "its version is 'v99'"),
        ({"default_vocab_size": 9000}, 4, "it cannot have 9000 tokens"),
        ({"version": "v13"}, 4, "'special_tokens' is missing"),
    ],
)
def test_a_bad_tekken_json_is_refused(aprhost, tmp_path, config, status, complaint):
    usual = {"version": "v3", "pattern": ".", "default_vocab_size": 21, "default_num_special_tokens": 20}
    write_folder(
        tmp_path, tekken_json={"config": usual | config, "vocab": [{"rank": 0, "token_bytes": "YQ=="}]}
    )
    message = aprhost.refusal("tokenize", tmp_path, "-p", "a", status=status)
    assert "tekken.json" in message and complaint in message
