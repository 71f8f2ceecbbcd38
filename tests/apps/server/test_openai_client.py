"""The official client against real weights."""

import json

import jsonschema
import openai
import pytest
from support.server import CHAT, COMPLETIONS, PATIENCE, Server

pytestmark = pytest.mark.heavy

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
WEATHER_QUESTION = [{"role": "user", "content": "What is the weather in Paris?"}]
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 20}, "unit": {"enum": ["celsius", "fahrenheit"]}},
    "required": ["city", "unit"],
    "additionalProperties": False,
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "get_weather", "description": "The weather in a city", "parameters": PARAMETERS},
    }
]


def connect(server, key="key"):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0, timeout=PATIENCE)


@pytest.fixture(scope="module")
def real(aprhost, smollm2):
    with Server(
        aprhost, f"hf://{SMOLLM2}", "--api-key", "key", "--context", 1024, "--reproducible"
    ) as running:
        yield running


@pytest.fixture(scope="module")
def client(real):
    with connect(real) as connected:
        yield connected


def ask(client, messages, **fields):
    return client.chat.completions.create(
        model="m", messages=messages, **{"temperature": 0, "max_tokens": 64} | fields
    )


def test_chat_whole_and_streamed(client):
    assert [model.id for model in client.models.list()] == [SMOLLM2]
    reply = ask(client, QUESTION, logprobs=True, top_logprobs=2)
    (choice,) = reply.choices
    assert "Paris" in choice.message.content
    assert choice.finish_reason == "stop"
    assert "".join(entry.token for entry in choice.logprobs.content) == choice.message.content

    *chunks, last = ask(client, QUESTION, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == choice.message.content
    assert len(chunks) > 4
    assert last.usage.total_tokens == reply.usage.total_tokens


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completion(client):
    reply = client.completions.create(model="m", prompt="1, 2, 3,", temperature=0, stop=[" 6"], logprobs=1)
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == (" 4, 5,", "stop")
    assert all(len(top) == 1 for top in reply.choices[0].logprobs.top_logprobs)


def test_a_forced_tool_call_and_its_result(client):
    forced = {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "get_weather"}}}
    (choice,) = ask(client, WEATHER_QUESTION, **forced).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
    jsonschema.validate(json.loads(call.function.arguments), PARAMETERS)

    chunks = ask(client, WEATHER_QUESTION, stream=True, **forced)
    parts = [part for chunk in chunks for part in chunk.choices[0].delta.tool_calls or []]
    assert "".join(part.function.arguments for part in parts) == call.function.arguments

    result = {"role": "tool", "tool_call_id": call.id, "content": "It is 23 degrees in Paris."}
    (answer,) = ask(
        client, [*WEATHER_QUESTION, choice.message, result], tools=TOOLS, tool_choice="none"
    ).choices
    assert answer.message.tool_calls is None
    assert "23" in answer.message.content


@pytest.mark.parametrize("seed", [1, 2])
def test_a_reply_obeys_its_schema(client, seed):
    response_format = {
        "type": "json_schema",
        "json_schema": {"name": "query", "schema": PARAMETERS, "strict": True},
    }
    (choice,) = ask(
        client, WEATHER_QUESTION, response_format=response_format, temperature=1, seed=seed
    ).choices
    assert choice.finish_reason == "stop"
    jsonschema.validate(json.loads(choice.message.content), PARAMETERS)


def test_errors_become_the_clients_own(real, client):
    with pytest.raises(openai.BadRequestError, match="1024") as overlong:
        ask(client, [{"role": "user", "content": "word " * 2000}], stream=True)
    assert overlong.value.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError) as unknown:
        ask(client, QUESTION, extra_body={"mirostat": 1})
    assert unknown.value.param == "mirostat"
    with pytest.raises(openai.NotFoundError):
        client.embeddings.create(model="m", input="a")
    with connect(real, "wrong") as stranger, pytest.raises(openai.AuthenticationError):
        ask(stranger, QUESTION)


def test_qwen_calls_a_tool_unforced(aprhost, hub_model):
    with Server(aprhost, hub_model("Qwen/Qwen2.5-0.5B-Instruct")) as server, connect(server) as qwen:
        (choice,) = ask(qwen, WEATHER_QUESTION, tools=TOOLS).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
    assert "Paris" in json.loads(call.function.arguments)["city"]


def test_every_request_that_loses_a_byte_is_told(real):
    """SmolLM2 has no token for 0x1D."""
    key, text = {"Authorization": "Bearer key"}, "1\x1d5"
    chat = {"messages": [{"role": "user", "content": text}], "max_tokens": 1}
    answers = [
        real(CHAT, chat, key).json(),
        real(CHAT, chat | {"stream": True}, key).events()[0],
        real(COMPLETIONS, {"prompt": ["1", text], "max_tokens": 1}, key).json(),
        real("/tokenize", {"content": text}, key).json(),
        real("/tokenize", {"messages": chat["messages"]}, key).json(),
    ]
    assert [["0x1D" in line for line in answer.get("warnings", [])] for answer in answers] == [[True]] * 5
    assert "warnings" not in real(COMPLETIONS, {"prompt": "15", "max_tokens": 1}, key).json()
