"""A reply with one sensible reading gives that call, and other text stays text."""

import json
import random
import re

import pytest
from support import calls, replies
from support.calls import TOOLS
from support.replies import CHATML, USER, simulate, strict_loads
from support.templates import oracle
from support.vocabularies import make_source

TAGS = "<tool_call>", "</tool_call>"
QWEN, QWEN3, CODER, QWEN35 = "Qwen-Qwen2.5-7B-Instruct", "Qwen-Qwen3", "Qwen3-Coder", "Qwen3.5-4B"
LLAMA, SMALL = "meta-llama-Llama-3.1-8B-Instruct", "Mistral-Small-3.2-24B-Instruct-2506"
GRANITE, PHI = "ibm-granite-granite-3.3-2B-Instruct", "microsoft-Phi-4-mini-instruct"
MARKERS = {
    **dict.fromkeys([QWEN, QWEN3, CODER, QWEN35], TAGS),
    **dict.fromkeys([LLAMA, "meta-llama-Llama-3.2-3B-Instruct"], ("<|python_tag|>", "")),
    **dict.fromkeys([SMALL, "mistralai-Mistral-Nemo-Instruct-2407"], ("[TOOL_CALLS]", "")),
}


@pytest.fixture(scope="module")
def source(test_data):
    return lambda name: test_data(f"templates/{name}.jinja").read_text() if name else CHATML


@pytest.fixture(scope="module")
def answer(build, source, tmp_path_factory):
    markup = ["<|/tool_call|>", "<|tool|>", "<|/tool|>"]
    model = replies.byte_level_tokenizer(tmp_path_factory.mktemp("slips"), markup=markup)

    def run(name, request=(), **case):
        request = {"messages": [USER], "tools": TOOLS, **dict(request)}
        return simulate(
            build, model, [{"template": source(name), "request": request, "cuts": False, **case}]
        )[0]

    return run


def decoded(reply):
    return [[name, strict_loads(arguments)] for name, arguments in reply["calls"]]


def rendered(template, made):
    """The calls as transformers renders them, without the reasoning before them and the end of the turn."""
    listed = [
        {"id": f"abcdefgh{i}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for i, (name, arguments) in enumerate(made)
    ]
    variables = {"tools": TOOLS, "bos_token": "", "eos_token": "<|im_end|>"}
    prompt = oracle(template, {**variables, "messages": [USER], "add_generation_prompt": True})
    message = {"role": "assistant", "content": "", "tool_calls": listed}
    text = oracle(template, {**variables, "messages": [USER, message]}).removeprefix(prompt)
    return re.sub(r"<\|(im_end|eot_id)\|>\n?$", "", text.split("</think>\n\n")[-1])


@pytest.mark.parametrize("rounds", [4, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", MARKERS)
def test_random_calls_survive_each_slip_however_the_text_is_cut(answer, source, name, rounds):
    rng, cases = random.Random(name), []
    start = "<think>" if name == QWEN3 else ""
    for _ in range(rounds):
        made = [calls.random_call(rng) for _ in range(1 if "Llama" in name else rng.randint(1, 2))]
        text = rendered(source(name), made)
        slips = calls.marker_slips(text, made[0][0], *MARKERS[name])
        slips |= (calls.tagged_slips if "<function=" in text else calls.json_slips)(text, *made[0])
        thought = f"{start}So.</think>" if name in (QWEN3, QWEN35) else ""
        cases += [
            (slip, thought + each, made) for slip, each in slips.items() if each != text or slip == "none"
        ]
        if thought:
            cases.append(("in the reasoning", f"{start}So.\n\n{text}", made))
    texts = [text for _, text, _ in cases]
    parses = answer(name, parses=texts, random_cuts=2)["parses"]
    for (slip, text, made), reply in zip(cases, parses, strict=True):
        assert (decoded(reply), reply["content"]) == (made, ""), (slip, text)
        assert reply["reasoning"] in ("", "So."), (slip, text)
    assert len({slip for slip, _, _ in cases}) >= 10


def hermes(arguments="{}", name="save"):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def tagged(**values):
    inner = "".join(f"<parameter={name}>\n{value}\n</parameter>\n" for name, value in values.items())
    return f"<tool_call>\n<function=save>\n{inner}</function>\n</tool_call>"


BARE = '{"name": "save", "arguments": {}}'
# Each is the text and the arguments of its one call.
MENDED = {
    QWEN: [
        (hermes('{"body": "He said "hi", and left"}'), {"body": 'He said "hi", and left'}),
        (hermes('{"body": "f("a", "b"); d["k"]", "count": 1}'), {"body": 'f("a", "b"); d["k"]', "count": 1}),
        (hermes(r'{"body": "C:\dir \d+ \u12 \ud83d it\'s"}'), {"body": "C:\\dir \\d+ \\u12 \ufffd it's"}),
        (hermes('{"body": """a "b"\nc"""}'), {"body": 'a "b"\nc'}),
        (hermes('{"body": "oats}'), {"body": "oats"}),
        (hermes('{"body": "</tool_call>"}'), {"body": "</tool_call>"}),
        (hermes('{"tags": ["a"\n1\n"b"\n{}\n"c"\nnull]}'), {"tags": ["a", 1, "b", {}, "c", None]}),
        (hermes('{"tags": ["a", "b"}'), {"tags": ["a", "b"]}),
        (hermes('{"tags": ["a", "count": 1}'), {"tags": ["a"], "count": 1}),
        (hermes('{"tags": ("a",), // why\n"count": 1}'), {"tags": ["a"], "count": 1}),
        (hermes('"{"count": 1}"'), {"count": 1}),
        (hermes("null"), {}),
        (f"<tool_call>{{{BARE}}}</tool_call>", {}),
        (f"<tool_call>\n```json\n{BARE}\n```\n</tool_call>", {}),
        (f"<tool_call>\n{BARE}\n<tool_call>", {}),
        (f"<tools>\n{BARE}\n</tools>", {}),
        (f'{{"tool_calls": [{BARE}]}}', {}),
        ("<tool_call>save(title='a', count=1)</tool_call>", {"title": "a", "count": 1}),
        ('<tool_call>save\n{"count": 1}</tool_call>', {"count": 1}),
        (tagged(count=1), {"count": 1}),
    ],
    CODER: [
        (tagged(tags="['a', 'b']", place="{'k': True}"), {"tags": ["a", "b"], "place": {"k": True}}),
        (tagged(count='"12"', urgent="TRUE", title="['a']"), {"count": 12, "urgent": True, "title": "['a']"}),
        (tagged(other="[a link](x)", count=""), {"other": "[a link](x)", "count": None}),
        (tagged(body="End it with </parameter>."), {"body": "End it with </parameter>."}),
        (tagged(body="a\n</parameter>\nb", count=1), {"body": "a\n</parameter>\nb", "count": 1}),
        (tagged(title="a\n<parameter=body>\nb", body="c"), {"title": "a\n<parameter=body>\nb", "body": "c"}),
        (tagged(title="the <parameter=body> tag"), {"title": "the <parameter=body> tag"}),
        (tagged(body="a\n</function>\n</tool_call>\nb"), {"body": "a\n</function>\n</tool_call>\nb"}),
        (
            tagged(body="<parameter=x>\n1\n</parameter>\n</function>"),
            {"body": "<parameter=x>\n1\n</parameter>\n</function>"},
        ),
        (tagged(title="a", body="b").replace("\n", "\r\n"), {"title": "a", "body": "b"}),
        (tagged(title="a", body="b").replace("\n", ""), {"title": "a", "body": "b"}),
        (
            tagged(title="a").replace("=title>", "=title").replace("</parameter>", "</parameter"),
            {"title": "a"},
        ),
        (tagged(title="a").replace("<function=", "function="), {"title": "a"}),
    ],
    LLAMA: [
        ('<function=save>{"count": 1}</function>', {"count": 1}),
        ('<|python_tag|>save.call(title="a")', {"title": "a"}),
        ("[save(title='a', urgent=False)]", {"title": "a", "urgent": False}),
    ],
    GRANITE: [(f"<tool_call>[{BARE}]", {})],
    PHI: [(f"<|tool_call|>[{BARE}]<|/tool_call|>", {}), (f"functools[{BARE}]", {}), (f"[{BARE}]", {})],
    None: [(hermes(), {}), (f"<tool_call>[{BARE}]</tool_call>", {})],
}


@pytest.mark.parametrize("name", MENDED)
def test_slips_that_users_report_are_mended(answer, name):
    parses = answer(name, parses=[text for text, _ in MENDED[name]], cuts=True)["parses"]
    for (text, arguments), reply in zip(MENDED[name], parses, strict=True):
        assert (decoded(reply), reply["content"]) == ([["save", arguments]], ""), text


@pytest.mark.parametrize(("name", "call"), [(QWEN, BARE), (CODER, "<function=save>\n</function>")])
def test_a_call_without_an_opener_must_be_closed_or_end_the_reply(answer, name, call):
    made = [f"I will.\n{call}", f"I will.\n{call}\n</tool_call>\nWait."]
    made.append(f"<tool_call>I will.\n{call}\n</tool_call>")
    shown = [
        f"{call}\nis how you call it.",
        f"For example:\n```\n{call}\n```",
        f"For example:\n```\n{call}\n</tool_call>\n```",
        f"Write `<tool_call>{call}</tool_call>`",
        f"<tool¦_call>\n{call}\n</tool_call>",
        f"{call}✂",
        f'{{"steps": [\n  {BARE}\n]}}',
        'save(title="a")',
        '{"name": "save"}',
        json.dumps(TOOLS[0]),
    ]
    parses = answer(name, parses=made + shown, cuts=True)["parses"]
    expected = [("I will.", [["save", {}]]), ("I will.\n\nWait.", [["save", {}]])]
    expected.append(("<tool_call>I will.", [["save", {}]]))
    expected += [(re.sub("[¦✂]", "", text), []) for text in shown]
    assert [(reply["content"], decoded(reply)) for reply in parses] == expected


def test_a_call_in_the_reasoning_counts_only_if_nothing_follows_it(answer):
    draft, final = tagged(count=1), tagged(count=2)
    cases = [
        (f"So.\n{final}", "So.", "", True),
        (f"So.\n{final}\n</think>\n\n", "So.", "", True),
        (f"{draft}\nNo.\n{final}", f"{draft}\nNo.", "", True),
        (f"{draft}\n</think>\n\n{final}", draft, "", True),
        (f"{draft}\n</think>\n\nNo.", draft, "No.", False),
        (f"{draft} or not", f"{draft} or not", "", False),
        (f"{draft}✂", draft, "", False),
        (f"{draft[:46]}</think>No.", draft[:46].strip(), "No.", False),
    ]
    for request in [{}, {"parallel_tool_calls": False}]:
        parses = answer(QWEN35, request, parses=[case[0] for case in cases], cuts=True)["parses"]
        for (text, reasoning, content, is_made), reply in zip(cases, parses, strict=True):
            made = [["save", {"count": 2}]] if is_made else []
            assert (reply["reasoning"], reply["content"], decoded(reply)) == (reasoning, content, made), text
    allowed = answer(QWEN35, {"tool_choice": "required"}, accepts=[case[0] for case in cases[:6]])["accepts"]
    assert allowed == [True, False, True, True, False, False]


@pytest.mark.parametrize("name", [QWEN, CODER])
def test_a_call_that_a_limit_cuts_never_passes_for_whole(answer, name):
    whole = (
        hermes('{"body": "rm -r /tmp/x", "count": 12}')
        if name == QWEN
        else tagged(body="rm -r /tmp/x", count=12)
    )
    end = whole.index("}" if name == QWEN else "</function>")
    cut = answer(name, parses=[whole[:size] + "✂" for size in range(1, end + 1)])["parses"]
    begun = [reply["calls"][0][1] for reply in cut if reply["calls"]]
    assert len(begun) > 20
    for arguments in begun:
        with pytest.raises(json.JSONDecodeError):
            json.loads(arguments)
    for reply in answer(name, parses=[whole[:size] for size in range(1, len(whole))])["parses"]:
        assert all(isinstance(arguments, dict) for _, arguments in decoded(reply))


def test_text_that_keeps_starting_calls_comes_out_whole(answer):
    text = '<tool_call>{"arguments": {"a": "x ' * 1000
    (reply,) = answer(QWEN, parses=[text])["parses"]
    assert (reply["content"], reply["calls"]) == (text, [])


def test_phi_gets_its_tools_and_calls_between_its_own_markers(answer, source):
    functions = calls.dumps([tool["function"] for tool in TOOLS])
    call = {"id": "a", "function": {"name": "save", "arguments": "{}"}}
    system, result = {"role": "system", "content": "Be brief."}, {"role": "tool", "content": "Saved"}
    messages = [system, USER, {"role": "assistant", "tool_calls": [call]}, result]
    written = {"role": "assistant", "content": f"<|tool_call|>[{BARE}]<|/tool_call|>"}
    expected = [system | {"tools": functions}, USER, written, result]
    prompt = oracle(source(PHI), {"messages": expected, "add_generation_prompt": True})
    assert answer(PHI, {"messages": messages})["prompt"] == prompt
    assert answer(PHI, {"tool_choice": "required"}, accepts=[written["content"], hermes()])["accepts"] == [
        True,
        False,
    ]


def constrained_requests(name):
    strict = [{**tool, "function": tool["function"] | {"strict": True}} for tool in TOOLS]
    named = {"type": "function", "function": {"name": name}}
    return [
        {"tool_choice": "required"},
        {"tool_choice": named},
        {"tools": strict},
        {"parallel_tool_calls": False},
    ]


@pytest.mark.parametrize("name", [QWEN, CODER, LLAMA, SMALL])
def test_a_constraint_costs_no_argument(answer, source, name):
    """Members come in any order, unlisted ones among them, and strings hold what looks like markup."""
    made = calls.awkward_calls(random.Random(name), 8)
    texts = [rendered(source(name), [call]) for call in made]
    for request in constrained_requests("save"):
        result = answer(name, request, accepts=texts, parses=texts)
        for call, text, is_allowed, reply in zip(
            made, texts, result["accepts"], result["parses"], strict=True
        ):
            assert is_allowed and decoded(reply) == [call], (request, text)


def test_each_template_gets_its_own_syntax(answer, source, test_data):
    """The expected calls are as the template renders them, or as its instructions or its model's card say."""
    made = [["save", {"count": 1}]]
    written = '{"name": "save", "arguments": {"count": 1}}'
    taught = {
        "HuggingFaceTB-SmolLM3-3B": f"<tool_call>\n{written}\n</tool_call>",
        GRANITE: f"<|tool_call|>[{written}]",
        PHI: f"<|tool_call|>[{written}]<|/tool_call|>",
    }
    names = sorted(path.stem for path in test_data("templates").glob("*.jinja") if "gpt-oss" not in path.stem)
    generic = f"<tool_call>[{written}]</tool_call>"
    texts = {
        name: rendered(source(name), made) if name in MARKERS else taught.get(name, generic) for name in names
    }
    for name, text in texts.items():
        text = "</think>" + text if name == QWEN35 or "DeepSeek" in name else text
        result = answer(name, {"tool_choice": "required"}, accepts=[text], parses=[text])
        assert result["accepts"] == [True] and decoded(result["parses"][0]) == made, name


@pytest.mark.parametrize(("name", "call"), [(QWEN, hermes()), (CODER, tagged()), (None, hermes())])
def test_a_call_that_is_shown_with_its_markers_stays_text(answer, name, call):
    line = call.replace("\n", "")
    shown = [
        f"For example:\n```xml\n{call}\n```",
        f"```\n{call}\n```\nis how you call it.",
        f"For example:\n~~~\n{call}\n~~~\nShall I?",
        f"1. Write:\n   ```\n   {line}\n   ```\n2. Wait.",
        f"The page has:\n````md\n```\n{call}\n```\n````",
        f"Write `reply = {line}`",
        f'Line 3 of the file is "{line}"',
        f"The file says:\n> {line}\n\nI will not.",
    ]
    said = ["I will read `a.py`", 'The 5" pipe.\n', "```sh\nls\n```\n", "Here:\n```sh\nls\n"]
    parses = answer(name, parses=shown + [text + call for text in said], cuts=True)["parses"]
    expected = [(text, []) for text in shown] + [(text.strip(), [["save", {}]]) for text in said]
    assert [(reply["content"], decoded(reply)) for reply in parses] == expected

    examples = [f"```json\n{BARE}\n```\nis what I sent.", f"{BARE} is what I sent."]
    parses = answer(name, parses=[f"{call}\n{text}" for text in examples])["parses"]
    assert [(reply["content"], len(reply["calls"])) for reply in parses] == [(text, 1) for text in examples]


def test_an_opener_that_is_no_token_is_text_within_a_sentence(build, tmp_path):
    call = f"<tool_call>[{BARE}]</tool_call>"
    texts = [f"The file has {call} in it.", f"I will.{call}", f"I will.{call}\nWait."]
    case = {"request": {"messages": [USER], "tools": TOOLS}, "parses": texts}
    (result,) = simulate(build, replies.sentencepiece_tokenizer(tmp_path), [case])
    assert [len(reply["calls"]) for reply in result["parses"]] == [0, 1, 1]


@pytest.mark.parametrize("name", [QWEN, CODER, LLAMA, SMALL])
def test_an_answer_that_happens_to_name_a_function_stays_text(answer, name):
    texts = [
        '{"name": "save", "title": "The save button"}',
        '```json\n[{"name": "Save", "count": 3}]\n```',
        "steps:\ncall: save",
        "```save\n{'title': 1}\n```",
        "save {\n  color: red\n}",
        "It begins with <function=save>",
    ]
    parses = answer(name, parses=texts, cuts=True)["parses"]
    assert [(reply["content"], reply["calls"]) for reply in parses] == [(text, []) for text in texts]


@pytest.mark.parametrize("name", [QWEN, CODER, LLAMA, SMALL])
def test_ordinary_content_is_streamed_as_it_comes(answer, name):
    words = "many words " * 20
    starts = ["", "```json\n", '{"input": "', '{"name": "Ann", "a": "', "[", "save ", "<b>", "`<tool_call>` "]
    assert max(answer(name, holds=[start + words for start in starts])["holds"]) < 20


def test_a_well_formed_call_is_not_mended_however_long_its_values_are(answer):
    filler = "x = 1\n" * 700
    example = tagged(title="a", count=1)
    files = [
        f'END = "</tool_call>"\n{filler}',
        f'END = "</parameter>"\n{filler}',
        'END = "</parameter>"\nSTART = "<parameter="\n',
        '<parameter name="a">1</parameter>\n<parameter name="b">\n2\n</parameter>\n<parameter name="c"/>',
        "<function>\n  <parameter>a</parameter>\n</function>",
        f"<body>a</body>\n<title>b</title>\n{filler}",
        f"Write:\n{example}\nor:\n{example}\n{filler}",
    ]
    parses = answer(CODER, parses=[tagged(body=text, count=1) for text in files])["parses"]
    for text, reply in zip(files, parses, strict=True):
        assert (decoded(reply), reply["content"]) == ([["save", {"body": text, "count": 1}]], ""), text[:80]


def test_a_cut_after_what_looks_like_an_end_leaves_the_call_unfinished(answer):
    start = "<tool_call>\n<function=save>\n<parameter=body>\na"
    ends = ["\n</function>", " </tool_call> b", "</parameter> b", "\n</parameter>\n<ti"]
    ends += ['\n</parameter>\n<parameter name="ti', "\n</parameter>" + "\n" * 300]
    for reply in answer(CODER, parses=[f"{start}{end}✂" for end in ends])["parses"]:
        ((_, arguments),) = reply["calls"]
        assert "}" not in arguments, arguments


def test_numbers_keep_all_their_digits(answer):
    for number in ["7" * 400, "-0.10000000000000000000000000001", "1.50E+3"]:
        for name, text in [(QWEN, hermes(f'{{"count": {number}}}')), (CODER, tagged(count=number))]:
            assert answer(name, parses=[text])["parses"][0]["calls"] == [["save", f'{{"count": {number}}}']]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("vocabulary", "name", "opener"),
    [
        ("qwen2.5", QWEN, "<tool_call>"),
        ("qwen3", CODER, "<tool_call>"),
        ("mistral-v3", "mistralai-Mistral-Nemo-Instruct-2407", "[TOOL_CALLS]"),
    ],
)
def test_an_opener_is_the_token_of_the_real_vocabulary(
    build, source, test_data, tmp_path, vocabulary, name, opener
):
    made = [["save", {"count": 1}]]
    text = rendered(source(name), made).removesuffix("<|im_end|>")
    spelled = "So " + text.replace(opener, f"{opener[:5]}¦{opener[5:]}") + " it is."
    request = {"messages": [USER], "tools": TOOLS}
    cases = [{"request": request | {"tool_choice": "required"}, "accepts": [text]}]
    cases.append({"request": request, "parses": [f"So {text} it is.", spelled], "cuts": False})
    model = make_source(vocabulary, tmp_path, test_data, None)
    forced, free = simulate(build, model, [{"template": source(name), **case} for case in cases])
    assert forced["accepts"] == [True] and [decoded(reply) for reply in free["parses"]] == [made, []]
