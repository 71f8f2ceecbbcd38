"""With --reproducible, the command line, the server and the library give one answer to one request."""

import json
import random
from dataclasses import dataclass, field

import pytest
from support.conversations import KINDS, random_request, with_a_fault
from support.library import Library, LibraryError
from support.scripted import write_scripted
from support.server import CHAT, Server
from support.tiny import write_tiny

FLAGS = ["--reproducible", "--backend", "cpu", "--threads", 1]

THOUGHT = ["<think>", "One.", "\n\n", "Two.", "</think>"]
WORDS = ["Well,", " then"]
ARGUMENTS = ['{"city": "', "Oslo", '"}']
HERMES = [*WORDS, "\n<tool_call>", '\n{"name": "weather", "arguments": ', *ARGUMENTS, "}\n", "</tool_call>"]
TAGGED = ["\n<tool_call>", "\n<function=weather>\n", "<parameter=city>\n", "Oslo", "\n</parameter>\n"]
TAGGED = [*WORDS, *TAGGED, "</function>\n", "</tool_call>"]
LLAMA = ['{"name": "weather", "parameters": ', *ARGUMENTS[:2], '"}}']
MISTRAL = ["[TOOL_CALLS]", '[{"name": "weather", "arguments": ', *ARGUMENTS, "}]"]
# What a scripted model writes under each template.
SCRIPTS = {
    "Qwen-Qwen3": THOUGHT + HERMES,
    "Qwen3.5-4B": THOUGHT[1:] + TAGGED,
    "meta-llama-Llama-3.1-8B-Instruct": LLAMA,
    "mistralai-Mistral-Nemo-Instruct-2407": MISTRAL,
    "google-gemma-2-2b-it": HERMES,
    "HuggingFaceTB-SmolLM3-3B": THOUGHT + HERMES,
    "Qwen-Qwen2.5-7B-Instruct": HERMES,
    "Qwen3-Coder": TAGGED,
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": THOUGHT[1:] + HERMES,
    "microsoft-Phi-4": HERMES,
}
QUICK = [("scripted", name) for name in list(SCRIPTS)[:3]] + [("seeded", name) for name in list(SCRIPTS)[3:5]]


@dataclass
class Choice:
    """The ids of calls are left out, since they are random."""

    content: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    logprobs: list = field(default_factory=list)
    finish: str | None = None
    tokens: list = field(default_factory=list)

    def add(self, delta):
        """A whole message is a delta too."""
        self.content += delta.get("content") or ""
        self.reasoning += delta.get("reasoning_content") or ""
        for call in delta.get("tool_calls") or []:
            if "name" in call["function"]:
                self.calls.append({"name": call["function"]["name"], "arguments": ""})
            self.calls[call.get("index", -1)]["arguments"] += call["function"]["arguments"]


def sum_choices(parts, count):
    """Of the `choices` of a response, or of all the chunks of a stream."""
    choices = [Choice() for _ in range(count)]
    for part in parts:
        choice = choices[part["index"]]
        choice.add(part.get("message") or part["delta"])
        choice.logprobs += (part.get("logprobs") or {"content": []})["content"]
        choice.finish = part.get("finish_reason") or choice.finish
        choice.tokens += part["token_ids"]
    return choices


def of_report(report):
    """The prompt and the choices in what `run` prints."""
    return report["prompt_tokens"], [
        Choice(
            part["text"],
            part["reasoning"],
            [call["function"] for call in part["tool_calls"]],
            part.get("logprobs", []),
            part["finish_reason"],
            part["tokens"],
        )
        for part in report.get("choices", [report])
    ]


def ask_library(library, request):
    """The events of a stream must add up to its whole reply."""
    if not request["stream"]:
        reply = library.answer(request)
        return reply["prompt_token_ids"], sum_choices(reply["choices"], len(reply["choices"]))
    stream = library.start(request)
    events = library.events(stream)
    reply = library.call("stream_reply", stream)
    pulled = [Choice() for _ in reply["choices"]]
    for event in (event for event in events if "index" in event):
        choice = pulled[event["index"]]
        choice.add(event.get("delta", {}))
        choice.tokens += [event["token_id"]] if event["type"] == "token" else []
        choice.logprobs += [event["logprob"]] if event["type"] == "logprob" else []
        choice.finish = event.get("finish_reason")
    assert pulled == sum_choices(reply["choices"], len(pulled))
    return reply["prompt_token_ids"], pulled


def check_server(server, request, prompt, choices):
    request = request | {"return_token_ids": True}
    if request["stream"]:
        responses = server(CHAT, request | {"stream_options": {"include_usage": True}}).events()
    else:
        responses = [server(CHAT, request).json()]
    parts = [part for response in responses for part in response["choices"]]
    assert (responses[0]["prompt_token_ids"], sum_choices(parts, len(choices))) == (prompt, choices), request
    usage = responses[-1]["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (
        len(prompt),
        sum(len(c.tokens) for c in choices),
    )
    assert server("/tokenize", request).json()["tokens"] == prompt


def exit_code(request, choices):
    """A reply that had to have a certain form is an error if it was cut."""
    has_form = "response_format" in request or "parallel_tool_calls" in request
    return 8 if any(choice.finish == "length" and (has_form or choice.calls) for choice in choices) else 0


def check_run(aprhost, model, request, prompt, choices):
    text = json.dumps(request)
    command, status = ["run", model, "--messages", "-", *FLAGS], exit_code(request, choices)
    assert of_report(aprhost.json(*command, stdin=text, status=status)) == (prompt, choices), request
    assert aprhost.json("tokenize", model, "--messages", "-", stdin=text)["tokens"] == prompt
    if len(choices) > 1 or "logprobs" in request:
        return
    (choice,) = choices
    printed = aprhost(*command, stdin=text, status=status).stdout
    assert printed.startswith(choice.content)
    calls = printed.removeprefix(choice.content).strip("\n").splitlines()
    assert [json.loads(line)["function"] for line in calls] == choice.calls


def check_batch(aprhost, model, requests, answers):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    status = max(exit_code(request, choices) for request, (_, choices) in zip(requests, answers, strict=True))
    printed = aprhost("run", model, "--batch-jsonl", "-", *FLAGS, stdin=lines, status=status).stdout
    assert [of_report(json.loads(line)) for line in printed.splitlines()] == answers


def check_refusal(aprhost, model, library, server, request):
    server(CHAT, request).error(400)
    with pytest.raises(LibraryError) as refusal:
        library.answer(request)
    status = refusal.value.status
    assert status in (2, 4), request
    for flag in ("--messages", "--batch-jsonl"):
        aprhost.refusal("run", model, flag, "-", *FLAGS, stdin=json.dumps(request), status=status)


@pytest.fixture
def compare(aprhost, build, test_data, tmp_path, monkeypatch):
    """Sends seeded requests through every front end, and gives the choices that all agreed on."""
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1741064767")  # Some templates write the date.

    def run(kind, name, count):
        template = test_data(f"templates/{name}.jinja").read_text()
        if kind == "scripted":
            markup = ["<think>", "</think>", "[TOOL_CALLS]"]
            model = write_scripted(tmp_path / "m.gguf", SCRIPTS[name], template, markup=markup)
        else:
            model = write_tiny(tmp_path / "m", max_position_embeddings=8192)
            (model / "chat_template.jinja").write_text(template)
        rng = random.Random(f"{kind} {name}")
        requests = [random_request(rng, KINDS[i % len(KINDS)]) for i in range(count)]
        with (
            Library(build, model, reproducible=True) as library,
            Server(aprhost, model, "--reproducible") as server,
        ):
            answers = [ask_library(library, request) for request in requests]
            for request, answer in zip(requests, answers, strict=True):
                check_server(server, request, *answer)
                check_run(aprhost, model, request, *answer)
            for request in requests[::5]:
                check_refusal(aprhost, model, library, server, with_a_fault(rng, request))
        check_batch(aprhost, model, requests, answers)
        return [choice for _, choices in answers for choice in choices]

    return run


def require_variety(choices, kind, name):
    assert any(choice.logprobs for choice in choices)
    if kind == "seeded" and SCRIPTS[name][0] == THOUGHT[1]:
        # The template opens the reasoning, and a model that writes at random never ends it.
        assert any(choice.reasoning for choice in choices)
    else:
        finished = [choice for choice in choices if choice.finish == "tool_calls"]
        assert any(json.loads(choice.calls[0]["arguments"]) for choice in finished)
        assert any(choice.content for choice in choices)
    if kind == "scripted" and "</think>" in SCRIPTS[name]:
        assert any(choice.reasoning and choice.calls for choice in choices)
    if kind == "seeded":
        assert len({tuple(choice.tokens) for choice in choices}) > len(choices) / 2


@pytest.mark.parametrize(("kind", "name"), QUICK)
def test_all_front_ends_agree(compare, kind, name):
    require_variety(compare(kind, name, 12), kind, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
@pytest.mark.parametrize("kind", ["scripted", "seeded"])
def test_all_front_ends_agree_on_many_requests(compare, kind, name):
    require_variety(compare(kind, name, 120), kind, name)
