"""SmolLM2, whose template knows nothing of tools, calls one and then answers."""

import json

import pytest
from support.server import Server


def tool(name, description, parameter):
    parameters = {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


TOOLS = [
    tool("get_weather", "Gives the current weather in a city.", "city"),
    tool("get_stock_price", "Gives the price of a stock.", "symbol"),
]
# Each is a question, its call, the result, and the words of which an answer has one.
CASES = [
    (
        "What is the weather in Paris?",
        "get_weather",
        {"city": "Paris"},
        '{"temperature": 21, "sky": "sunny"}',
        ["21", "sunny"],
    ),
    ("How much is AAPL trading at?", "get_stock_price", {"symbol": "AAPL"}, "187.5", ["187.5"]),
]


def reply(server, messages):
    answer = server.chat(messages=messages, tools=TOOLS, temperature=0, max_tokens=40)
    return answer.json()["choices"][0]["message"]


@pytest.mark.slow
@pytest.mark.parametrize("size", ["360M", "1.7B"])
def test_a_result_is_followed_by_an_answer_without_markers(aprhost, hub_model, size):
    model = hub_model(f"HuggingFaceTB/SmolLM2-{size}-Instruct")
    with Server(aprhost, model, "--quantize", "q8_0", "--context", 1024) as server:
        for question, name, arguments, result, words in CASES:
            messages = [{"role": "user", "content": question}]
            function = {"name": name, "arguments": json.dumps(arguments)}
            first = reply(server, messages)
            if size == "1.7B":  # The smaller one was not trained to call.
                assert [call["function"] for call in first.get("tool_calls", [])] == [function]
            messages.append({"role": "assistant", "tool_calls": [{"id": "a", "function": function}]})
            last = reply(server, [*messages, {"role": "tool", "tool_call_id": "a", "content": result}])
            assert not last.get("tool_calls") and any(word in last["content"] for word in words), last
            said = (first["content"] or "") + last["content"]
            assert not any(ours in said for ours in ["<", "its name", "func_name"]), said
