"""Random tool calls, and the slips that models make in writing them."""

import json
import re

NULL = {"type": "null"}
PARAMETERS = {
    "type": "object",
    "properties": {
        "title": {"type": "string"},
        "body": {"type": "string"},
        "count": {"anyOf": [{"type": "integer"}, NULL]},
        "urgent": {"type": "boolean"},
        "tags": {"type": ["array", "null"], "items": {"type": "string"}},
        "place": {"$ref": "#/$defs/place"},
    },
    "additionalProperties": True,
    "$defs": {"place": {"type": "object"}},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Any", "parameters": PARAMETERS}}
    for name in ["save", "save_note"]
]
WORDS = [
    "oats",
    "12",
    "None",
    " ",
    "\n",
    "é東😀",
    '"',
    "'",
    "\\",
    "}",
    "]",
    ", ",
    ": ",
    "<b>",
    "1 < 2",
    "```",
]


def random_text(rng):
    return "".join(rng.choices(WORDS, k=rng.randint(0, 5)))


def random_value(rng, depth=2):
    kinds = [None, True, False, rng.randint(-99, 10**20), rng.random(), random_text(rng)]
    if depth:
        kinds.append([random_value(rng, depth - 1) for _ in range(rng.randint(0, 2))])
        kinds.append({f"k{i}": random_value(rng, depth - 1) for i in range(rng.randint(0, 2))})
    return rng.choice(kinds)


def random_call(rng):
    values = {
        "title": random_text(rng),
        "body": random_text(rng),
        "count": rng.choice([None, rng.randint(-9, 99)]),
        "urgent": rng.random() < 0.5,
        "tags": rng.choice([None, [random_text(rng) for _ in range(rng.randint(0, 3))]]),
        "place": {"at": random_value(rng)},
    }
    names = rng.sample(list(values), rng.randint(1, len(values)))
    return [rng.choice(TOOLS)["function"]["name"], {name: values[name] for name in names}]


def dumps(value, **options):
    return json.dumps(value, ensure_ascii=False, **options)


def without_last(text, part):
    return "".join(text.rsplit(part, 1))


def json_slips(text, name, arguments):
    """The reply with each slip that applies to it, in a call whose arguments are JSON."""
    written, indented = dumps(arguments), dumps(arguments, indent=1)
    spellings = {
        "Python": repr(arguments),
        "indented": indented,
        "trailing commas": re.sub(r"(?<![\[{])\n *(?=[\]}])", r",\g<0>", indented),
        "missing commas": indented.replace(",\n", "\n"),
        "raw line breaks": re.sub(r"\\.", lambda escape: escape[0].replace("\\n", "\n"), written),
        "bare keys": re.sub(r'(?m)^( *)"(\w+)":', r"\1\2:", indented),
        "ASCII": json.dumps(arguments),
    }
    if '"name"' in text:
        spellings |= {"a string": dumps(written), "a brace to spare": written + "}"}
    slips = {slip: text.replace(written, spelling) for slip, spelling in spellings.items()}
    for key in ["arguments", "parameters"]:
        proper = f'"name": "{name}", "{key}": {written}'
        slips[f"{key} first"] = text.replace(proper, f'"{key}": {written}, "name": "{name}"')
        slips[f"not {key}"] = text.replace(
            proper, proper.replace(key, "parameters" if key[0] == "a" else "arguments", 1)
        )
        if not text.startswith("{"):  # Without a marker, that is an answer.
            slips[f"no {key}"] = text.replace(proper, f'"name": "{name}", {written[1:-1]}')
        slips[f"wrapped {key}"] = text.replace(proper, f'"type": "function", "function": {{{proper}}}')
    if '"id"' not in text:
        slips["a brace too few"] = text.replace(written, written[:-1]) if '"name"' in text else text
    else:
        del slips["a brace to spare"], slips["no arguments"]
    return slips


def tagged_slips(text, name, arguments):
    slips = {
        "no parameter is closed": text.replace("</parameter>\n", ""),
        "the first is not closed": text.replace("</parameter>\n", "", 1),
        "the last is not closed": without_last(text, "</parameter>\n"),
        "closed twice": text.replace("</parameter>\n", "</parameter>\n</parameter>\n"),
        "the function is not closed": text.replace("</function>\n", ""),
        "nothing is closed": re.sub(r"</(parameter|function|tool_call)>\n?", "", text)
        if text.count("<function=") == 1
        else text,
        "the function is closed early": text.replace("</parameter>\n<p", "</parameter>\n</function>\n<p"),
        "attributes": re.sub(r"<(parameter|function)=(\w+)>", r'<\1 name="\2">', text),
        "plain tags": re.sub(r"(?s)<parameter=(\w+)>(.*?)</parameter>", r"<\1>\2</\1>", text),
        "JSON": re.sub(
            f"(?s)<function={name}>.*?</function>",
            lambda _: dumps({"name": name, "arguments": arguments}),
            text,
            count=1,
        ),
    }
    slips["Python"] = text
    for value in arguments.values():
        if isinstance(value, list | dict):
            slips["Python"] = slips["Python"].replace(f">\n{dumps(value)}\n<", f">\n{value!r}\n<")
    return slips


def marker_slips(text, name, opener, closer):
    bare = text.replace(opener, "").replace(closer, "") if closer else text.replace(opener, "")
    return {
        "none": text,
        "no opener": text.replace(opener, ""),
        "no markers": bare,
        "no closer": text.replace(closer, "") if closer else text,
        "two openers": text.replace(opener, opener * 2),
        "one block": re.sub(re.escape(closer) + r"\s*" + re.escape(opener), "", text) if closer else text,
        "in a fence": f"```json\n{bare}\n```",
        "a fence around the markers": f"```\n{text}\n```",
        "a namespace": text.replace(name, f"functions.{name}", 1) if opener in text else text,
        "capitals": text.replace(name, name.title(), 1) if opener in text else text,
    }


def awkward_calls(rng, count):
    """Valid calls of `save` that a grammar or a reader could easily lose something of."""
    texts = [
        " a ",
        "\na\n",
        "",
        "a </parameter> b",
        "a\n<parameter=x>\nb",
        "a\n</function>\nb",
        '"}}',
        "12",
    ]
    made = []
    for i in range(count):
        members = [*random_call(rng)[1].items(), ("unlisted", [i, None])]
        rng.shuffle(members)
        arguments = dict(members) | {"title": texts[i % len(texts)], "place": {"k": 0.5, "a": [True]}}
        made.append(["save", arguments])
    return made
