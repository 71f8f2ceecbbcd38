"""What a constraint lets through, judged by jsonschema, and what it refuses."""

import base64
import datetime
import email.headerregistry
import ipaddress
import itertools
import json
import random
import re
import uuid
from decimal import Decimal

import idna
import pydantic
import pytest
from support import replies
from support.replies import CHATML, USER, simulate, strict_loads, with_schema
from support.schemas import (
    EXAMPLES,
    INTEGER,
    LARGE,
    STRING,
    WRITTEN_BY_PEOPLE,
    deep_sum,
    random_pattern,
    random_schema,
    record,
    validator,
)


@pytest.fixture(scope="module")
def byte_level(tmp_path_factory):
    return replies.byte_level_tokenizer(tmp_path_factory.mktemp("byte-level"))


@pytest.fixture(scope="module", params=["byte-level", "sentencepiece", "few bytes"])
def small(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    if request.param == "sentencepiece":
        return replies.sentencepiece_tokenizer(folder)
    return replies.byte_level_tokenizer(folder, missing=b"\x00\t\x9d\xf0" * (request.param == "few bytes"))


def check_walks(schema, answer):
    """Gives how many came to an end. One that finds no token to go on with is an error."""
    assert "error" not in answer, (schema, answer)
    finished = [walk for walk in answer["walks"] if walk["finished"]]
    judge = validator(schema)
    for walk in finished:
        assert walk["content"] == walk["text"].lstrip(" ")
        assert judge.is_valid(strict_loads(walk["content"])), (schema, walk["text"])
    return len(finished)


def walk_examples(build, model, count):
    cases = [
        {"template": CHATML, "request": with_schema(schema), "walks": count}
        for schema, _ in EXAMPLES.values()
    ]
    answers = simulate(build, model, cases)
    finished = [
        check_walks(schema, answer) for (schema, _), answer in zip(EXAMPLES.values(), answers, strict=True)
    ]
    assert sum(finished) > 0.8 * count * len(cases), dict(zip(EXAMPLES, finished, strict=True))
    return {token for answer in answers for walk in answer["walks"] for token in walk["tokens"]}


def accept_examples(build, model):
    styles = [{}, {"separators": (",", ":"), "ensure_ascii": False}, {"indent": 1}, {"indent": "\t"}]
    cases = []
    for schema, instances in EXAMPLES.values():
        assert all(validator(schema).is_valid(instance) for instance in instances)
        texts = [json.dumps(instance, **style) for instance in instances for style in styles]
        cases.append({"request": with_schema(schema), "accepts": texts})
    for case, answer in zip(cases, simulate(build, model, cases), strict=True):
        assert [
            text for text, ok in zip(case["accepts"], answer.get("accepts", []), strict=True) if not ok
        ] == []


def test_random_replies_are_valid_and_have_only_plain_tokens(build, small):
    tokens = walk_examples(build, small, 8)
    assert max(tokens) < len(json.loads((small / "tokenizer.json").read_text())["model"]["vocab"])


def test_valid_instances_are_accepted(build, byte_level, tmp_path):
    accept_examples(build, byte_level)
    accept_examples(build, replies.sentencepiece_tokenizer(tmp_path))


def test_masks_equal_a_test_of_each_token(build, small):
    cases = [
        {"request": with_schema(schema), "masks": 40, "seed": 3, "cache_bytes": 40_000}
        for schema, _ in EXAMPLES.values()
    ]
    cases += [
        {"request": with_schema(EXAMPLES[name][0]), "masks": 60, "cache_bytes": 2**23}
        for name in ("counted pattern", "long pattern")
    ]
    assert sum(answer["masks"] for answer in simulate(build, small, cases)) > 200


@pytest.mark.heavy
@pytest.mark.parametrize(("name", "first_control"), [("qwen3", 151643), ("phi-3", 32000)])
def test_real_vocabularies(build, tokenizer_source, name, first_control):
    model = tokenizer_source(name)
    assert max(walk_examples(build, model, 1)) < first_control
    accept_examples(build, model)
    cases = [
        {"request": with_schema(EXAMPLES[each][0]), "masks": 6, "cache_bytes": 2**23}
        for each in ("long string", "long pattern", "pydantic")
    ]
    assert all(answer["masks"] > 1 for answer in simulate(build, model, cases))


def test_random_schemas(build, byte_level):
    """Few invalid replies pass the mask, the check finds exactly those, and no simple value is lost."""
    rng = random.Random(5)
    schemas = [random_schema(rng) for _ in range(400)]
    samples = [None, True, False, *range(-3, 4), 0.5, "", "a", "ab", [], [1], [None] * 2, {}, {"a": 1}]
    texts = [json.dumps(sample) for sample in samples]
    cases = [{"request": with_schema(each), "walks": 3, "accepts": texts} for each in schemas]
    verdicts = []
    for schema, answer in zip(schemas, simulate(build, byte_level, cases), strict=True):
        assert "error" not in answer or "no value satisfies" in answer["error"], (schema, answer)
        judge = validator(schema)
        # Without a type, only the one whose members or items are listed is written.
        if not re.search("[pP]roperties|items|prefixItems|dependentSchemas", json.dumps(schema)):
            accepted = answer.get("accepts", [False] * len(samples))
            assert [
                s for s, ok in zip(samples, accepted, strict=True) if judge.is_valid(s) and not ok
            ] == [], schema
        for walk in answer.get("walks", []):
            if walk["finished"]:
                verdicts.append(judge.is_valid(strict_loads(walk["content"])))
                assert verdicts[-1] == (walk["fault"] is None), (schema, walk["text"], walk["fault"])
    assert sum(verdicts) > max(600, 0.98 * len(verdicts))


def test_the_mask_enforces_the_keywords_that_people_write(build, byte_level):
    cases = []
    for schema, valid, invalid in WRITTEN_BY_PEOPLE.values():
        assert [validator(schema).is_valid(value) for value in valid + invalid] == [True] * len(valid) + [
            False
        ] * len(invalid), schema
        texts = [json.dumps(value, indent=indent) for value in valid + invalid for indent in (None, 1)]
        cases.append(
            (schema, texts, lambda text, schema=schema: validator(schema).is_valid(json.loads(text)))
        )
    compare(build, byte_level, cases)


def test_only_required_members_keep_their_order_and_none_comes_twice(build, byte_level):
    schema = {
        "properties": dict.fromkeys("wxyz", INTEGER),
        "required": ["z", "x"],
        "additionalProperties": True,
    }
    orders = ["xz", "yxwz", "xzyw", "xzqwr", "zx", "xqz", "xzx", "yxyz", "xzqq"]
    texts = ["{" + ", ".join(f'"{name}": 1' for name in order) + "}" for order in orders]
    compare(build, byte_level, [(schema, texts, lambda text: text in texts[:4])])


def test_a_pattern_that_no_automaton_can_hold_is_left_to_the_check(build, byte_level):
    matches = {
        r"^(a|b)\1$": "bb",
        "^a(?=b).$": "ab",
        r"^\w+(?<!x)$": "ab",
        "(?i)^ab$": "AB",
        r"^(?!(.)\1)..$": "ab",
        "^(?=a).$|b": "cb",
        r"^\p{Script=Greek}$": "λ",
        "^.*a.{40}$": "a" * 41,
    }
    cases = [({"pattern": pattern}, [json.dumps(text)], lambda _: True) for pattern, text in matches.items()]
    compare(build, byte_level, [*cases, ({"pattern": "^a(?=b).$"}, ['"bb"', '"abc"'], lambda _: False)])


@pytest.mark.parametrize("name", LARGE)
def test_work_grows_no_faster_than_the_schema(build, byte_level, name):
    cases = [
        {"request": with_schema(schema), "work": json.dumps(value)}
        for schema, value in map(LARGE[name], (250, 1000))
    ]
    small, large = [answer["work"] for answer in simulate(build, byte_level, cases)]
    assert large["compiling"] < 5 * small["compiling"]
    assert large["masking"] < 5 * small["masking"]
    if name in ("constants", "labelled values", "optional properties", "patterns"):
        assert large["masking"] < 2 * small["masking"]


def compare(build, model, cases):
    """Each case is (schema, texts, the oracle's verdict on a text)."""
    answers = simulate(
        build, model, [{"request": with_schema(schema), "accepts": texts} for schema, texts, _ in cases]
    )
    for (schema, texts, is_valid), answer in zip(cases, answers, strict=True):
        assert "error" not in answer or "no value satisfies" in answer["error"], (schema, answer)
        accepted = answer.get("accepts", [False] * len(texts))
        assert [text for text, ok in zip(texts, accepted, strict=True) if ok != is_valid(text)] == [], schema


def test_numeric_bounds_are_exact(build, byte_level):
    rng = random.Random(2)
    bounds = ["0", "1", "-1", "0.5", "-0.05", "9.99", "10", "-10.25", "100", "-99", "12.034"]
    cases = []
    for _ in range(24):
        low, high = sorted(rng.choices(bounds, k=2), key=float)
        schema = {"type": rng.choice(["integer", "number"])}
        schema[rng.choice(["minimum", "exclusiveMinimum"])] = json.loads(low)
        schema[rng.choice(["maximum", "exclusiveMaximum"])] = json.loads(high)
        steps = ["0", "1", "-1"] + ["0.001", "-0.001", "0.10"] * (schema["type"] == "number")
        near = [
            Decimal(each) if schema["type"] == "number" else int(float(each)) for each in (low, high, "0")
        ]
        texts = [str(each + Decimal(step)) for each in near for step in steps]
        cases.append(
            (schema, texts, lambda text, schema=schema: validator(schema).is_valid(json.loads(text)))
        )
    below_one = {"type": "number", "exclusiveMaximum": 1}
    cases.append((below_one, ["0." + "9" * 16, "0." + "9" * 17], lambda text: float(text) < 1))
    compare(build, byte_level, cases)


def test_patterns_match_as_in_python(build, byte_level):
    rng = random.Random(3)
    cases = []
    for _ in range(25):
        pattern = rng.choice(["^(%s)$", "%s", "^%s", "%s$"]) % random_pattern(rng)
        texts = [json.dumps("".join(rng.choices('aabbc1é"\\', k=rng.randint(0, 4)))) for _ in range(12)]
        schema = {"type": "string", "pattern": pattern}
        cases.append((schema, texts, lambda text, p=pattern: bool(re.search(p, json.loads(text)))))
    letters = {"type": "string", "pattern": r"^\p{Lu}\P{L}$"}
    cases.append((letters, ['"É1"', '"é1"', '"Éé"'], lambda text: text == '"É1"'))
    compare(build, byte_level, cases)


def test_text_that_is_not_json_or_may_loop_is_not_accepted(build, byte_level):
    texts = [
        '"\\ud83d"',
        '"\\ude00"',
        '"\\x41"',
        '"\t"',
        "01",
        "1.",
        "+1",
        "1e999",
        "NaN",
        "[1,]",
        '{"a":1,}',
        "",
    ]
    texts += [
        "[",
        "1 1",
        "{} ",
        "[  1]",
        "[\n\n1]",
        "[\n" + " " * 41 + "1]",
        "1" * 21,
        '"<|im_end|>"',
        '"<think>"',
    ]
    deepest = "[" * 100 + "]" * 100
    compare(build, byte_level, [({}, [*texts, deepest, f"[{deepest}]"], lambda text: text == deepest)])


def test_branches_that_start_alike_do_not_multiply(build, byte_level):
    """There are 3**60 ways to read the start of this, which is also too many for jsonschema."""
    text = json.dumps(deep_sum(60))
    texts = [text, text.replace('"*"', '"/"', 1)]
    compare(build, byte_level, [(EXAMPLES["ambiguous recursion"][0], texts, lambda each: each == text)])


def test_json_object_is_any_object(build, byte_level):
    request = {"messages": [USER], "response_format": {"type": "json_object"}}
    [answer] = simulate(
        build, byte_level, [{"request": request, "walks": 10, "accepts": ['{"a": [{}]}', "[]"]}]
    )
    assert check_walks({"type": "object"}, answer) > 5
    assert answer["accepts"] == [True, False]


def is_date(text):
    try:
        return bool(datetime.date.fromisoformat(json.loads(text)))
    except ValueError:
        return False


FORMATS = {
    "date": (datetime.date.fromisoformat, "2024-02-29"),
    "time": (datetime.time.fromisoformat, "23:59:59.5+01:00"),
    "date-time": (pydantic.TypeAdapter(pydantic.AwareDatetime).validate_python, "1985-04-12T23:20:50.52Z"),
    "duration": (pydantic.TypeAdapter(datetime.timedelta).validate_python, "P1Y2M3DT4H5M6S"),
    "email": (lambda text: email.headerregistry.Address(addr_spec=text), "a.b+c@mail.example.org"),
    "hostname": (lambda text: idna.encode(text.lower()), "www.my-host1.example"),
    "ipv4": (ipaddress.IPv4Address, "192.0.2.255"),
    "ipv6": (ipaddress.IPv6Address, "2001:db8::ff00:42"),
    "uri": (pydantic.AnyUrl, "https://example.org:8080/a/b%20c?x=1&y#z"),
    "iri": (pydantic.AnyUrl, "https://example.org/a"),
    "ipvanyinterface": (ipaddress.ip_interface, "2001:db8::1/64"),
    "uuid": (uuid.UUID, "123e4567-e89b-12d3-a456-426614174000"),
    "uuid4": (pydantic.TypeAdapter(pydantic.UUID4).validate_python, "123e4567-e89b-42d3-a456-426614174000"),
    "byte": (lambda text: base64.b64decode(text, validate=True), "YWI="),
}


def test_formats(build, byte_level):
    cases = [
        {
            "request": with_schema({"type": "string", "format": name}),
            "walks": 5,
            "accepts": [json.dumps(example)],
        }
        for name, (_, example) in FORMATS.items()
    ]
    for (name, (read, _)), answer in zip(FORMATS.items(), simulate(build, byte_level, cases), strict=True):
        assert answer["accepts"] == [True], name
        assert [read(json.loads(walk["text"])) for walk in answer["walks"] if walk["finished"]], name
    days = itertools.product(["0000", "1900", "2000", "2023", "2024"], ["02", "04", "12", "13"], [29, 30, 31])
    compare(
        build,
        byte_level,
        [
            ({"type": "string", "format": "date"}, ['"{}-{}-{}"'.format(*day) for day in days], is_date),
            (
                {"type": "integer", "format": "int8"},
                ["-129", "-128", "127", "128"],
                lambda t: -128 <= int(t) < 128,
            ),
        ],
    )


def chain(length, link):
    """Definitions that each refer to the next."""
    definitions = {f"d{i}": link({"$ref": f"#/$defs/d{i + 1}"}) for i in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": definitions | {f"d{length}": INTEGER}}


REFUSALS = [
    ({"multipleOf": 0}, 4, "'multipleOf' at # must be above zero"),
    ({"oneOf": [{"const": {"a": 1, "b": 2}}, {"const": {"b": 2.0, "a": 1}}]}, 2, "no value satisfies"),
    (record(a=INTEGER, b=INTEGER) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, 2,
     "no value satisfies"),
    ({"type": "array", "items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3}, 2,
     "no value satisfies"),
    ({"$ref": "other.json"}, 2, "'$ref' at # names 'other.json', which is outside the schema"),
    ({"items": {"$id": "x", "$ref": "#"}}, 4, "'$ref' runs in a circle"),
    ({"not": {"$ref": "#"}}, 4, "'$ref' runs in a circle"),
    ({"$ref": "#/$defs/gone"}, 4, "names '#/$defs/gone', which is not there"),
    ({"anyOf": [STRING, {"$ref": "#"}]}, 4, "'$ref' runs in a circle"),
    ({"type": "str"}, 4, "'type' at # names the unknown type 'str'"),
    (record(a={"required": True}), 4, "'required' at #/properties/a must be a JSON array, not boolean"),
    (record(a="string"), 4, "the schema at #/properties/a must be an object or a boolean"),
    ({"maxLength": -1}, 4, "'maxLength' at # must be a whole number"),
    ({"pattern": "[a"}, 4, "'pattern' at # is not a regular expression: it ends too early"),
    (record(a=record(b={"type": "integer", "minimum": 1.2, "maximum": 1.8})), 2,
     "no value satisfies the schema at #/properties/a/properties/b"),
    (record(next={"$ref": "#"}), 2, "no value satisfies"),
    ({"type": "string", "pattern": "^(aa)+$", "minLength": 3, "maxLength": 3}, 2, "no value satisfies"),
    ({"type": "string", "enum": [1]}, 2, "no value satisfies"),
    ({"type": "array", "prefixItems": [{}], "items": False, "minItems": 2}, 2, "no value satisfies"),
    ({"type": "object", "required": ["a"], "additionalProperties": False}, 2, "no value satisfies"),
    ({"minItems": 10**7}, 2, "only up to 1000000"),
    (chain(101, lambda inner: record(a=inner)), 2, "nested deeper than 100 levels"),
    (chain(200, lambda inner: inner), 4, "nested deeper than 100 levels"),
    ({"pattern": "(" * 200 + ")" * 200}, 4, "nested deeper than 100 levels"),
]  # fmt: skip
TOO_LARGE = [
    ({"anyOf": [{}] * 50_000}, 2, "more than 50000 subschemas"),
    ({"pattern": "a" * 2_000_000}, 2, "too complex"),
]


@pytest.mark.parametrize(
    "refusals", [REFUSALS, pytest.param(TOO_LARGE, marks=pytest.mark.heavy)], ids=["wrong", "large"]
)
def test_refusals_name_the_keyword_and_the_place(build, byte_level, refusals):
    answers = simulate(build, byte_level, [{"request": with_schema(schema)} for schema, _, _ in refusals])
    for (_, status, message), answer in zip(refusals, answers, strict=True):
        assert answer.get("error", "").startswith("response_format: "), message
        assert message in answer["error"]
        assert answer["status"] == status, message


@pytest.mark.heavy
def test_schemas_larger_than_users_bring_compile(build, byte_level):
    words = [f"{i * 7919:x}-value" for i in range(10_000)]
    members = {f"member_{i}": {"type": "string", "maxLength": 1 + i} for i in range(5000)}
    branches = [record(kind={"const": i}, x=STRING, y=INTEGER) for i in range(100)]
    dates = {f"d{i}": {"type": "string", "format": "date-time"} for i in range(500)}
    numbers = {f"n{i}": {"type": "number", "minimum": -i, "maximum": i * 1.5} for i in range(500)}
    examples = [
        ({"enum": words}, words[-1]),
        ({"properties": members}, {"member_7": "", "member_4999": "x"}),
        (chain(40, lambda inner: {"anyOf": [inner, {**inner, "minimum": 0}]}), 1),
        ({"pattern": "^[a-z]{1,500}(ab)*$", "minLength": 10**6}, 1),
        ({"oneOf": branches}, {"kind": 99, "x": "", "y": 1}),
        ({"properties": dates | numbers}, {"d3": "2024-02-29T00:00:00Z", "n3": 4.5}),
        (
            {"type": "array", "items": {"type": "string", "maxLength": 10**9}, "maxItems": 10**12},
            ["x" * 5000],
        ),
    ]
    compare(build, byte_level, [(schema, [json.dumps(value)], lambda _: True) for schema, value in examples])


def test_a_vocabulary_that_cannot_spell_json_is_refused(build, tmp_path):
    model = replies.byte_level_tokenizer(tmp_path, missing=b"{")
    [answer] = simulate(build, model, [{"request": with_schema({})}])
    assert answer == {
        "status": 2,
        "error": "this model's replies cannot be constrained: it has no token for '{'",
    }
