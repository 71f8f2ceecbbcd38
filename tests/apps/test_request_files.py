"""`run` and `chat` obey or refuse each field of a --messages file, and keep the parts of a reply apart."""

import json
import re
import shutil

import jinja2
import pexpect
import pytest
from support.chat_terminal import spawn
from support.scripted import CHATML, write_scripted

THINKING = "{# <think></think> #}" + CHATML
KEEPS_REASONING = THINKING.replace(
    "{{ m.content }}", "{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}{{ m.content }}"
)
REASONING, CONTENT, ARGUMENTS = "One.\n\nTwo\x1b.", "Well, then", '{"text": "Observation: none"}'
WORDS = ["<think>", "One.", "\n\n", "Two\x1b.", "</think>", "Well,", " then"]
CALL = [
    "\n<tool_call>",
    '{"name": "note", "arguments": {"text": "',
    "Observation:",
    ' none"}}',
    "</tool_call>",
]
NOTE = {"type": "function", "function": {"name": "note", "parameters": {"type": "object"}}}
HELLO = [{"role": "user", "content": "hello"}]


def scripted(tmp_path_factory, pieces, template):
    path = tmp_path_factory.mktemp("scripted") / "m.gguf"
    return write_scripted(path, pieces, template, markup=["<think>", "</think>"])


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    return scripted(tmp_path_factory, WORDS, KEEPS_REASONING)


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    return scripted(tmp_path_factory, WORDS + CALL, THINKING)


@pytest.fixture
def file(tmp_path):
    """Gives the flags for a --messages file with these fields, saved as Notepad does."""

    def write(**fields):
        path = tmp_path / "request.json"
        path.write_text(json.dumps({"messages": HELLO, **fields}, indent=1), "utf-8-sig", newline="\r\n")
        return ["--messages", path, "-t", 1]

    return write


def prompt_text(report):
    """A scripted model's first ids are the bytes. The others are markup here."""
    return bytes(token for token in report["prompt_tokens"] if token < 256).decode()


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


@pytest.mark.parametrize("name", ["Qwen-Qwen3", "Qwen3.5-4B", "microsoft-Phi-4"])
def test_a_system_and_a_developer_message_both_reach_the_model(aprhost, file, test_data, tmp_path, name):
    model = write_scripted(tmp_path / "m.gguf", WORDS[1:4], test_data(f"templates/{name}.jinja").read_text())
    texts = {"system": "Be brief.", "developer": "Use metric units.", "user": "Note the oats."}
    messages = [{"role": role, "content": text} for role, text in texts.items()]
    flags = file(messages=messages, max_tokens=2)
    report = aprhost.json("run", model, *flags)
    assert [text for text in texts.values() if text not in prompt_text(report)] == []
    assert (len(report["tokens"]), report["finish_reason"]) == (2, "length")
    assert aprhost.json("tokenize", model, *flags[:2])["tokens"] == report["prompt_tokens"]
    # One more turn of a chat has the same texts, and its reply the same limit.
    count = len(
        aprhost.json("tokenize", model, "--messages", "-", stdin=json.dumps(messages + HELLO))["tokens"]
    )
    stats = aprhost("chat", model, *flags, stdin="hello\n/stats\n").stderr
    assert re.search(f"prompt: {count} tokens.*reply: 2 tokens", stats)


@pytest.mark.parametrize(
    ("fields", "name", "value"),
    [
        ({"seed": 77}, "seed", 77),
        ({"stop": [" th"]}, "text", "Well,"),
        ({"response_format": schema_format({"const": 7})}, "text", "7"),
    ],
)
def test_the_fields_of_a_file_are_obeyed(aprhost, thinker, file, fields, name, value):
    assert aprhost.json("run", thinker, *file(**fields))[name] == value


def test_a_file_can_ask_for_choices_and_log_probabilities(aprhost, thinker, file):
    report = aprhost.json("run", thinker, *file(n=3, seed=5, logprobs=True, top_logprobs=2))
    assert [(choice["seed"], choice["text"]) for choice in report["choices"]] == [
        (5 + i, CONTENT) for i in range(3)
    ]
    assert [entry["token"] for entry in report["logprobs"]] == WORDS
    assert {len(entry["top_logprobs"]) for entry in report["logprobs"]} == {2}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"temprature": 1}, "'temprature' is not supported"),
        ({"top_p": 7}, "'top_p'"),
        ({"tool_choice": "required"}, "there are no tools"),
        ({"chat_template_kwargs": {"mood": 1}}, "'mood' would have no effect"),
    ],
)
def test_a_field_that_cannot_be_obeyed_is_refused(aprhost, thinker, file, fields, words):
    message = aprhost.refusal("run", thinker, *file(**fields), status=2)
    assert "request.json" in message and words in message


def test_empty_documents_and_attachments_ask_for_nothing(aprhost, thinker, file):
    plain = aprhost.json("tokenize", thinker, *file()[:2])
    message = HELLO[0] | {"images": [], "files": {}, "attachments": "", "audio": False}
    assert aprhost.json("tokenize", thinker, *file(messages=[message], documents=[])[:2]) == plain


def test_what_only_json_can_show_needs_it(aprhost, thinker, file):
    for flags in (lambda: file(n=2), lambda: file(logprobs=True), lambda: ["a", "--logprobs", 0]):
        assert "needs --json" in aprhost.refusal("run", thinker, *flags(), status=2)
    assert "cannot be shown in a chat" in aprhost.refusal("chat", thinker, *file(n=2), status=2)


def test_a_flag_outranks_a_field_and_says_so(aprhost, thinker, file):
    result = aprhost("run", thinker, *file(n_predict=2, seed=3, top_k=1), "-n", 6, "--top-k", 1, "--json")
    report = json.loads(result.stdout)
    assert (len(report["tokens"]), report["seed"]) == (6, 3)
    assert re.findall(r"(--\S+) replaces", result.stderr) == ["--max-tokens"]


def test_minus_one_lifts_a_limit_and_draws_a_seed(aprhost, thinker):
    flags = ["a", "-n", -1, "--seed", -1, "--top-k", -1, "--repeat-last-n", -1, "-t", 1]
    reports = [aprhost.json("run", thinker, *flags, "--ignore-eos", "--context", 2200) for _ in range(2)]
    assert len(reports[0]["prompt_tokens"] + reports[0]["tokens"]) == 2200
    assert reports[0]["seed"] != reports[1]["seed"]


def test_a_last_message_is_continued(aprhost, thinker, file):
    messages = [*HELLO, {"role": "assistant", "content": "Red and"}]
    report = aprhost.json("run", thinker, *file(messages=messages, continue_final_message=True))
    assert prompt_text(report) == "user\nhello\nassistant\nRed and"


def test_tokenize_gives_the_prompt_of_run(aprhost, caller, file):
    flags = file(tools=[NOTE], max_tokens=1)[:2]
    prompt = aprhost.json("tokenize", caller, *flags)
    assert '"note"' in prompt["text"]  # The template itself knows nothing of tools.
    assert prompt["tokens"] == aprhost.json("run", caller, *flags)["prompt_tokens"]


@pytest.mark.parametrize("stop", ["never", "\n\n", "Observation:"])
def test_reasoning_and_calls_are_parsed_and_no_stop_string_cuts_them(aprhost, caller, file, stop):
    report = aprhost.json("run", caller, *file(tools=[NOTE]), "--stop", stop)
    assert (report["text"], report["reasoning"], report["finish_reason"]) == (
        CONTENT,
        REASONING,
        "tool_calls",
    )
    assert [call["function"] for call in report["tool_calls"]] == [{"name": "note", "arguments": ARGUMENTS}]


def test_a_pipe_gets_the_answer_and_then_a_line_for_each_call(aprhost, caller, file):
    result = aprhost("run", caller, *file(tools=[NOTE]))
    answer, call = result.stdout.splitlines()
    assert (answer, json.loads(call)["function"]) == (CONTENT, {"name": "note", "arguments": ARGUMENTS})
    assert "reasoning: One.\n\nTwo" in result.stderr and "\x1b" not in result.stderr


def test_a_terminal_shows_the_reasoning_dimmed(aprhost, caller, file, tmp_path):
    def shown(no_color):
        child = spawn(aprhost.path, tmp_path, "run", caller, *file(tools=[NOTE]), env={"NO_COLOR": no_color})
        child.expect(pexpect.EOF)
        return child.before.replace("\r\n", "\n")

    dimmed = "".join(re.findall(r"(?s)\x1b\[2m(.*?)\x1b\[0m", shown("")))
    assert dimmed == "reasoning: One.\n\nTwo\\x1b."
    assert f"{dimmed}\n\n{CONTENT}\ncall: note({ARGUMENTS})\n" in shown("1")


def test_a_raw_reply_is_not_parsed(aprhost, caller):
    assert aprhost("run", caller, "--raw", "a", "-t", 1).stdout == "".join(WORDS + CALL) + "\n"


def test_a_call_that_is_cut_off_is_an_error(aprhost, caller, file):
    report = aprhost.json("run", caller, *file(tools=[NOTE], max_tokens=len(WORDS) + 3), status=8)
    assert (report["finish_reason"], "incomplete" in report["error"]) == ("length", True)


def test_no_stop_string_matches_in_a_forced_call_that_is_cut_off(aprhost, file, tmp_path):
    model = write_scripted(tmp_path / "m.gguf", ["<tool_call>", *CALL[1:]])
    flags = file(tools=[NOTE], tool_choice="required", max_tokens=1, stop="call")
    report = aprhost.json("run", model, *flags, status=8)
    assert (report["finish_reason"], report["text"]) == ("length", "<tool_call>")


def test_an_invalid_reply_reaches_no_script(aprhost, thinker, file):
    flags = file(response_format=schema_format({"const": "ab"}), stop="b")
    assert "after 4 attempts" in aprhost.refusal("run", thinker, *flags, status=8)
    report = aprhost.json("run", thinker, *flags, status=8)
    assert (report["text"], report["finish_reason"]) == ("", "error")
    assert aprhost("run", thinker, *flags, "--stream", status=8).stdout == '"a\n'


def test_a_chat_keeps_the_reasoning_apart_and_gives_it_back_to_the_template(aprhost, thinker, tmp_path):
    saved = tmp_path / "saved.json"
    result = aprhost("chat", thinker, "-t", 1, stdin=f"a\nb\n/stats\n/save {saved}\n")
    assert result.stdout == f"{CONTENT}\n" * 2
    messages = json.loads(saved.read_text())["messages"]
    assert messages[1] == {"role": "assistant", "content": CONTENT, "reasoning_content": REASONING}
    prompt = jinja2.Template(KEEPS_REASONING).render(messages=messages[:3], add_generation_prompt=True)
    assert f"prompt: {len(re.sub(r'<.im_[a-z]+.>', '.', prompt))} tokens" in result.stderr


def test_a_chat_obeys_its_file_and_keeps_what_it_has_no_use_for(aprhost, caller, file, tmp_path):
    earlier = [*HELLO, {"role": "assistant", "content": "<think>a</think>b"}]
    fields = {"messages": earlier, "tools": [NOTE], "title": "Notes", "chat_template_kwargs": {"mood": 1}}
    saved = tmp_path / "saved.json"
    result = aprhost("chat", caller, *file(**fields), stdin=f"a\nb\n/save {saved}\n")
    assert "'title' has no effect" in result.stderr and result.stderr.count("never reads 'mood'") == 1
    content = json.loads(saved.read_text())
    assert content | {"messages": content["messages"][:2]} == fields
    assert content["messages"][5]["tool_calls"][0]["function"] == {"name": "note", "arguments": ARGUMENTS}


def test_a_chat_samples_as_the_model_advises_and_run_stays_greedy(aprhost, seeded, tmp_path):
    import transformers
    from support.generation import greedy_reply

    model = seeded("llama")
    folder = shutil.copytree(model.folder, tmp_path / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True)["input_ids"]
    plain, penalized = (
        tokenizer.decode(greedy_reply(model.model, ids, 30, repetition_penalty=penalty)) + "\n"
        for penalty in (1.0, 1.8)
    )
    assert plain != penalized

    def reply(command, *flags):
        return aprhost(
            command, folder, "-n", 30, "--ignore-eos", "--backend", "reference", *flags, stdin="hello"
        ).stdout

    (folder / "generation_config.json").write_text('{"do_sample": false, "repetition_penalty": 1.8}')
    assert (reply("chat"), reply("run"), reply("chat", "--repeat-penalty", 1)) == (penalized, plain, plain)
    (folder / "generation_config.json").write_text('{"do_sample": true, "temperature": 3, "top_k": 9}')
    assert reply("chat", "--seed", 1) == reply("run", "--seed", 1, "--temperature", 3, "--top-k", 9) != plain


@pytest.mark.parametrize(("flag", "counts"), [("--presence-penalty", False), ("--frequency-penalty", True)])
def test_a_penalty_is_taken_from_the_logits_of_the_replys_tokens(aprhost, seeded, flag, counts):
    import torch

    model = seeded("llama")
    flags = ["fox", "-n", 40, "--ignore-eos", "--backend", "reference"]
    report = aprhost.json("run", model.gguf, *flags, flag, 1.5)
    prompt, reply = report["prompt_tokens"], report["tokens"]
    with torch.no_grad():
        logits = model.model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
    for i, row in enumerate(logits):
        for token in set(reply[:i]):
            row[token] -= 1.5 * (reply[:i].count(token) if counts else 1)
    assert reply == logits.argmax(-1).tolist() != aprhost.json("run", model.gguf, *flags)["tokens"]
