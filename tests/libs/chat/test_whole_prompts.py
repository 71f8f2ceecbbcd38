"""Every ordinary conversation reaches the model whole, under every real template, and can be continued."""

import contextlib
import itertools
import json
import random
import re

import pytest
from support.scripted import write_scripted
from support.server import Server
from support.templates import EPOCH, outcome

GEMMA2, QWEN3, R1 = "google-gemma-2-2b-it", "Qwen-Qwen3", "deepseek-ai-DeepSeek-R1-Distill-Llama-8B"
NEMO, SMOLLM3 = "mistralai-Mistral-Nemo-Instruct-2407", "HuggingFaceTB-SmolLM3-3B"
REASONERS = [QWEN3, "Qwen3.5-4B", R1, SMOLLM3]
TEMPLATES = [
    *REASONERS,
    GEMMA2,
    NEMO,
    "Mistral-Small-3.2-24B-Instruct-2506",
    "Qwen-Qwen2.5-7B-Instruct",
    "Qwen3-Coder",
    "google-gemma-3-it",
    "ibm-granite-granite-3.3-2B-Instruct",
    "meta-llama-Llama-3-Instruct",
    "meta-llama-Llama-3.1-8B-Instruct",
    "meta-llama-Llama-3.2-3B-Instruct",
    "microsoft-Phi-3.5-mini-instruct",
    "microsoft-Phi-4",
    "microsoft-Phi-4-mini-instruct",
    "openai-gpt-oss-120b",
]
PARAMETERS = {"type": "object", "properties": {"text": {"type": "string"}}}
NOTE = {"type": "function", "function": {"name": "note", "description": "Notes", "parameters": PARAMETERS}}
REPLY = [" goes", " on.", "</think>", "Done."]


def says(role, content, **more):
    return {"role": role, "content": content, **more}


def texts_in(value):
    return re.findall(r"@\d+;", value if isinstance(value, str) else json.dumps(value))


class Templated:
    """A server whose model has a real template and always writes REPLY."""

    def __init__(self, server, source):
        self.server, self.source = server, source

    def prompt(self, messages, **fields):
        answer = self.server("/tokenize", {"messages": messages, **fields})
        assert answer.status == 200, (answer.body, messages)
        return self.server("/detokenize", {"tokens": answer.json()["tokens"]}).json()["content"]

    def expected(self, messages, **options):
        """What transformers renders, or None if that fails or lacks one of the texts."""
        from transformers.utils.chat_template_utils import render_jinja_template

        result = outcome(
            render_jinja_template, [messages], chat_template=self.source, eos_token="<|im_end|>", **options
        )
        is_whole = not isinstance(result, Exception) and set(texts_in(result[0][0])) == set(
            texts_in(messages)
        )
        return result[0][0] if is_whole else None

    def reply(self, messages, **fields):
        message = self.server.chat(messages=messages, temperature=0, **fields).json()["choices"][0]["message"]
        return message.get("reasoning_content", ""), message["content"]


@pytest.fixture(scope="module")
def templated(aprhost, test_data, tmp_path_factory):
    with contextlib.ExitStack() as servers:
        started = {}

        def start(name):
            if name not in started:
                source = "{% set bos_token = '<s>' %}" + test_data(f"templates/{name}.jinja").read_text()
                path = tmp_path_factory.mktemp("templated") / "m.gguf"
                model = write_scripted(
                    path, REPLY, source, markup=["<think>", "</think>"], unused=["<think>"]
                )
                server = Server(aprhost, model, "--context", 4096, env={"SOURCE_DATE_EPOCH": str(EPOCH)})
                started[name] = Templated(servers.enter_context(server), source)
            return started[name]

        yield start


def random_talk(chooser, texts, roles):
    return [says(chooser.choice(roles), next(texts)) for _ in range(chooser.randint(1, 6))]


def random_exchange(chooser, texts):
    """Calls as agents send them, and the results of some."""
    has_ids = chooser.random() < 0.8
    ids = [f"call_{chooser.getrandbits(60):x}" for _ in range(chooser.randint(1, 3))]
    functions = [{"name": "note", "arguments": json.dumps({"text": next(texts)})} for _ in ids]
    calls = [
        {"type": "function", "function": function} | ({"id": name} if has_ids else {})
        for name, function in zip(ids, functions, strict=True)
    ]
    groups = chooser.choice([[calls], [calls], [[call] for call in calls]])
    messages = [
        says("assistant", chooser.choice([None, "", next(texts)]), tool_calls=group) for group in groups
    ]
    for name in chooser.sample(ids, chooser.choice([len(ids), chooser.randint(0, len(ids))])):
        result = says("tool", chooser.choice([next(texts), next(texts), None]))
        messages.append(result | ({"tool_call_id": name} if has_ids else {}))
    return messages


def random_conversation(chooser):
    texts = (f"@{number};" for number in itertools.count())
    messages = []
    for _ in range(chooser.randint(1, 3)):
        messages += random_talk(chooser, texts, ["user", "user", "assistant", "system", "developer"])[:3]
        if chooser.random() < 0.2:
            messages[-1]["name"] = next(texts)
        if chooser.random() < 0.1:
            messages.append(says("assistant", None))
        if chooser.random() < 0.5:
            messages += random_exchange(chooser, texts)
    return messages


SAMPLES = [pytest.param(12, id="sample"), pytest.param(150, id="many", marks=pytest.mark.slow)]


@pytest.mark.parametrize("count", SAMPLES)
@pytest.mark.parametrize("name", TEMPLATES)
def test_messages_in_any_order_are_shown_and_as_transformers_shows_them(templated, name, count):
    model, chooser = templated(name), random.Random(name)
    dialogue = [says("system", "@0;"), says("user", "@1;"), says("assistant", "@2;"), says("user", "@3;")]
    assert model.prompt(dialogue[1:]) == model.expected(dialogue[1:], add_generation_prompt=True)
    longer = dialogue + [says(role, f"@{4 + i};") for i, role in enumerate(["assistant", "user"] * 2)]
    texts = (f"@{number};" for number in itertools.count())
    roles = ["user", "user", "assistant", "assistant", "system"]
    for messages in [
        dialogue,
        longer,
        longer[:-1],
        *(random_talk(chooser, texts, roles) for _ in range(count)),
    ]:
        prompt = model.prompt(messages)
        if expected := model.expected(messages, add_generation_prompt=True):
            assert prompt == expected
        else:
            assert sorted(texts_in(prompt)) == sorted(texts_in(messages)), (messages, prompt)
            # Some templates move a system message.
            spoken = texts_in([message for message in messages if message["role"] != "system"])
            assert [text for text in texts_in(prompt) if text in spoken] == spoken


@pytest.mark.parametrize("count", SAMPLES)
@pytest.mark.parametrize("name", TEMPLATES)
def test_each_text_of_an_agents_conversation_is_shown_once(templated, name, count):
    model, chooser = templated(name), random.Random(name)
    for _ in range(count):
        messages = random_conversation(chooser)
        # gpt-oss has a syntax for calls that is not implemented.
        fields = {"tools": [NOTE]} if chooser.random() < 0.5 and "gpt-oss" not in name else {}
        if chooser.random() < 0.25:
            messages.append(says("assistant", "@999;"))
            fields["continue_final_message"] = True
        prompt = model.prompt(messages, **fields)
        assert sorted(texts_in(prompt)) == sorted(texts_in(messages)), (messages, prompt)
        assert prompt.endswith("@999;") == ("continue_final_message" in fields)


def test_a_system_message_opens_the_first_turn_of_gemma_2(templated):
    model = templated(GEMMA2)
    expected = model.expected([says("user", "Be brief.\n\nHi")], add_generation_prompt=True)
    assert model.prompt([says("system", "Be brief."), says("user", "Hi")]) == expected


@pytest.mark.parametrize(
    "name", ["Qwen-Qwen2.5-7B-Instruct", "microsoft-Phi-4", "ibm-granite-granite-3.3-2B-Instruct"]
)
def test_a_null_content_is_an_empty_one(templated, name):
    model, question = templated(name), says("user", "Hi")
    expected = model.expected([question, says("assistant", ""), question], add_generation_prompt=True)
    assert model.prompt([question, says("assistant", None), question]) == expected


def test_a_result_keeps_its_call_when_an_earlier_call_has_none(templated):
    calls = [
        {"id": name, "type": "function", "function": {"name": "note", "arguments": {"text": text}}}
        for name, text in [("a", "@0;"), ("b", "@1;")]
    ]
    messages = [
        says("user", "Hi"),
        says("assistant", "", tool_calls=calls),
        says("tool", "@2;", tool_call_id="b"),
    ]
    assert texts_in(templated(QWEN3).prompt(messages, tools=[NOTE])) == ["@1;", "@0;", "@2;"]
    turns = [
        says("assistant", "", tool_calls=calls[:1]),
        says("assistant", "So."),
        says("assistant", "", tool_calls=calls[1:]),
    ]
    messages[1:2] = turns
    assert texts_in(templated(GEMMA2).prompt(messages, tools=[NOTE]))[0::2] == ["@1;", "@2;"]


def test_a_message_that_no_arrangement_shows_is_refused(aprhost, tmp_path):
    template = "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}"
    model = write_scripted(tmp_path / "m.gguf", REPLY, template)
    for messages, index in [(continuing("@2;"), 2), ([*continuing("@2;")[1:], says("user", "@3;")], 1)]:
        refusal = aprhost.refusal("tokenize", model, "--messages", "-", stdin=json.dumps(messages), status=2)
        assert f"'messages[{index}]' would be left out" in refusal


def test_a_reasoning_effort_is_only_a_hint(templated):
    model, messages = templated(SMOLLM3), [says("user", "Hi")]
    assert model.reply(messages, reasoning_effort="low") == model.reply(messages)


def continuing(content, **more):
    return [says("system", "@0;"), says("user", "@1;"), says("assistant", content, **more)]


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_continued_prompt_is_that_of_transformers(templated, name):
    model = templated(name)
    for content in ["@2; is", "@2; is ", "\n@2;\n\n", "東京 @2;\u3000"]:
        for messages in [continuing(content), continuing(content)[1:]]:
            prompt = model.prompt(messages, continue_final_message=True, add_generation_prompt=False)
            if expected := model.expected(messages, continue_final_message=True):
                assert prompt == expected
            else:
                assert (len(messages), name in [GEMMA2, NEMO]) == (3, True)
                assert texts_in(prompt) == texts_in(messages) and prompt.rstrip().endswith(content.strip())


@pytest.mark.parametrize("name", REASONERS)
@pytest.mark.parametrize(
    ("messages", "flag", "end"),
    [
        (continuing("@3; is", reasoning_content="@2;"), True, "<think>\n@2;\n</think>\n\n@3; is"),
        (continuing("<think>\n@2;\n</think>\n\n@3; is"), True, "<think>\n@2;\n</think>\n\n@3; is"),
        (continuing("", reasoning_content="@2; is"), "reasoning_content", "<think>\n@2; is"),
        (continuing(None, reasoning="@2; is"), True, "<think>\n@2; is"),
        (continuing("<think>\n@2; is"), True, "<think>\n@2; is"),
    ],
)
def test_a_reply_goes_on_in_the_part_where_the_message_ends(templated, name, messages, flag, end):
    model = templated(name)
    prompt = model.prompt(messages, continue_final_message=flag)
    opening = model.expected(messages[:2], add_generation_prompt=True).removesuffix("<think>\n")
    assert prompt == opening + end
    expected = ("", "".join(REPLY)) if "</think>" in end else (" goes on.", "Done.")
    assert model.reply(messages, continue_final_message=flag) == expected


def test_a_last_message_without_the_flag_is_finished(templated):
    model, messages = templated(QWEN3), continuing("@2;")
    assert model.prompt(messages) == model.expected(messages, add_generation_prompt=True)


def test_a_schema_holds_after_continued_reasoning(templated):
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": 7}}}
    messages = continuing(None, reasoning_content="It")
    reply = templated(QWEN3).reply(messages, continue_final_message=True, response_format=schema)
    assert reply == (" goes on.", "7")


@pytest.mark.parametrize(
    ("messages", "fields", "reason"),
    [
        (continuing("{"), {"response_format": {"type": "json_object"}}, "a schema"),
        (continuing("I"), {"tools": [NOTE], "tool_choice": "required"}, "a forced tool"),
        (continuing("I"), {"add_generation_prompt": True}, "opens a new message"),
        (continuing("I", tool_calls=[{"name": "note"}]), {}, "tool calls"),
        (continuing(None), {}, "no content"),
        (continuing("I", thinking="So"), {"continue_final_message": "thinking"}, "content after that"),
    ],
)
def test_what_cannot_be_continued_is_refused(templated, messages, fields, reason):
    answer = templated(QWEN3).server.chat(messages=messages, **{"continue_final_message": True, **fields})
    assert reason in answer.error(400)["message"]


def test_a_messages_file_is_continued_too(aprhost, tmp_path):
    request = {"messages": continuing("It"), "continue_final_message": True}
    model = write_scripted(tmp_path / "m.gguf", REPLY[:2])
    assert aprhost.json("run", model, "--messages", "-", stdin=json.dumps(request))["text"] == " goes on."
    assert aprhost.json("tokenize", model, "--messages", "-", stdin=json.dumps(request))["text"].endswith(
        "\nIt"
    )
