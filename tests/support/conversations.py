"""Seeded random requests in OpenAI's format, with conversations and options as clients send them."""

import json

from support.schemas import record

TEXTS = ["the fox", "Réponds. 東京 😀", " a\n\nb ", "12", "<|im_end|></think><tool_call>", '{"a": "\\"}', ""]
STOPS = ["\n\n", "e", "th", "Oslo", " then", "</think>", "never"]
# All are bounded, so that a model that writes at random comes to an end.
CITY = record(city={"type": "string", "maxLength": 8})
SCHEMAS = [CITY, record(day={"enum": ["Mo", "Sö"]}, rain={"type": "boolean"}), {"const": [1, None]}]
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Looks up.", "parameters": CITY}},
    {"type": "function", "function": {"name": "plan", "description": "Plans.", "parameters": SCHEMAS[1]}},
]
KINDS = ["text", "tools", "forced", "schema"]
OPTIONS = {
    "top_k": [0, 3, 40],
    "top_p": [0.5, 0.95],
    "min_p": [0.1],
    "presence_penalty": [-1, 1.5],
    "frequency_penalty": [0.7],
    "repeat_penalty": [1.3],
    "repeat_last_n": [4, -1],
    "logit_bias": [{"101": 4, "32": -100}],
    "reasoning_effort": ["none", "low"],
    "user": ["ada"],
    "n": [2],
}


def random_message(rng, role):
    texts = [rng.choice(TEXTS) + str(rng.randrange(9)) for _ in range(2)]
    parts = [{"type": "text", "text": text} for text in texts]
    return {"role": role, "content": parts if rng.random() < 0.2 else texts[0]}


def tool_round(rng):
    ids = [f"call{rng.randrange(10**5):05}" for _ in range(rng.randint(1, 2))]
    function = {"name": "weather", "arguments": json.dumps({"city": rng.choice(TEXTS)})}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    results = [random_message(rng, "tool") | {"tool_call_id": id} for id in ids]
    return [{"role": "assistant", "content": rng.choice([None, "Wait."]), "tool_calls": calls}, *results]


def random_messages(rng):
    messages = [random_message(rng, role) for role in ("system", "developer") if rng.random() < 0.4]
    for _ in range(rng.randrange(3)):
        messages.append(random_message(rng, "user"))
        if rng.random() < 0.5:
            messages += tool_round(rng)
        messages.append(random_message(rng, "assistant") | rng.choice([{}, {"reasoning_content": "Hm."}]))
    messages.append(random_message(rng, "user"))
    return messages + (tool_round(rng) if rng.random() < 0.2 else [])


def random_form(rng, kind):
    """The fields that say what a reply may be."""
    if kind == "schema":
        named = {"name": "reply", "schema": rng.choice(SCHEMAS)}
        return {"response_format": {"type": "json_schema", "json_schema": named}}
    form = {"stop": rng.sample(STOPS, 2)} if rng.random() < 0.4 else {}
    if kind == "tools":
        form |= {"tools": TOOLS, "tool_choice": rng.choice([None, "auto", "auto", "none"])}
    if kind == "forced":
        choice = rng.choice(["required", {"type": "function", "function": {"name": "weather"}}])
        form |= {"tools": TOOLS, "tool_choice": choice, "parallel_tool_calls": False}
    return form


def random_request(rng, kind):
    """It always has a temperature, whose default is not the same in all front ends."""
    form = random_form(rng, kind)
    request = {
        "messages": random_messages(rng),
        "temperature": rng.choice([0, 0.7, 1.4]),
        "seed": rng.choice([0, rng.getrandbits(62)]),
        "max_tokens": rng.randint(1, 30) if rng.random() < 0.15 else 40 if kind == "text" else 200,
        "stream": rng.random() < 0.5,
        **form,
        **{name: rng.choice(values) for name, values in OPTIONS.items() if rng.random() < 0.2},
    }
    if rng.random() < 0.6:
        request |= {"logprobs": True, "top_logprobs": rng.randrange(3)}
    if form.keys() <= {"stop"} and rng.random() < 0.3:
        request["messages"].append({"role": "assistant", "content": "It is"})
        request["continue_final_message"] = True
    return request


def with_a_fault(rng, request):
    unknown_role = [{"role": "robot", "content": "a"}]
    faults = [
        {"top_p": 2},
        {"temprature": 1},
        {"tools": None, "tool_choice": "required"},
        {"messages": unknown_role},
    ]
    return request | rng.choice(faults)
