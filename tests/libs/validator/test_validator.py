"""The check of a finished reply, against jsonschema and the text of the drafts."""

import json
import os
import random
import subprocess

import jsonschema
import pytest
from support.program import SANITIZERS
from support.schemas import DRAFT_4, DRAFT_7, EXAMPLES, deep_sum

NAMES = ["a", "b", "ab", "é"]
TEXTS = ["", "a", "b", "ab", "aa", "é", "😀", "a\0b", "1", "ba1"]
NUMBERS = [0, 1, 1.0, -1, 2, 3, 6, 0.5, -2.25, 1e3, 2**53, 2**53 + 1, 2**64 + 1]
PATTERNS = ["^a", "b$", "^.$", "[0-9]", "^[^a]*$", r"^(.)\1", "a(?!b)", "(?<=b)a", "😀|é"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


@pytest.fixture(scope="module")
def judge(build):
    """For each (schema, texts), the fault of each text, or the refusal of the schema."""

    def answers(jobs):
        lines = "".join(
            json.dumps({"schema": json.dumps(schema), "replies": texts}) + "\n" for schema, texts in jobs
        )
        command = [build / "tests/bin/validate_replies"]
        output = subprocess.check_output(
            command, input=lines.encode(), env=os.environ | SANITIZERS, timeout=300
        )
        return [json.loads(line) for line in output.splitlines()]

    return answers


def random_value(rng, depth=2):
    kind = rng.randrange(7 if depth else 3)
    if kind < 3:
        return rng.choice([[None, True, False], NUMBERS, TEXTS][kind])
    if kind < 5:
        return [random_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return {name: random_value(rng, depth - 1) for name in rng.sample(NAMES, rng.randint(0, 3))}


def random_schema(rng, draft, references, depth=2):
    """`references` may be applied to the same value. Below a member or an item, so may the root."""

    def same():
        return random_schema(rng, draft, references, depth - 1)

    def below():
        return random_schema(rng, draft, [*references, "#"], depth - 1)

    def names():
        return rng.sample(NAMES, rng.randint(1, 2))

    if draft > 4 and rng.random() < 0.08:
        return rng.random() < 0.5
    counts = [side + noun for side in ["min", "max"] for noun in ["Length", "Items", "Properties"]]
    keywords = {
        "type": lambda: rng.sample(TYPES, rng.randint(1, 4)),
        "enum": lambda: [random_value(rng, 1) for _ in range(6)],
        "pattern": lambda: rng.choice(PATTERNS),
        "multipleOf": lambda: rng.choice([2, 3, 0.25]),
        "required": names,
        "uniqueItems": lambda: rng.random() < 0.9,
        **dict.fromkeys(counts, lambda: rng.randint(0, 3)),
        **dict.fromkeys(["minimum", "maximum"], lambda: rng.choice(NUMBERS)),
        **dict.fromkeys(
            ["exclusiveMinimum", "exclusiveMaximum"],
            lambda: rng.choice(NUMBERS if draft > 4 else [True, False]),
        ),
    }
    nested = {
        "properties": lambda: {name: below() for name in names()},
        "patternProperties": lambda: {rng.choice(PATTERNS): below()},
        "additionalProperties": lambda: rng.choice([False, below()]),
        "not": same,
        **dict.fromkeys(["allOf", "anyOf", "oneOf"], lambda: [same(), same()]),
    }
    if references:
        keywords["$ref"] = lambda: rng.choice(references)
    if draft > 4:
        keywords["const"] = lambda: random_value(rng, 1)
        nested |= {"contains": below, "propertyNames": below}
        nested |= dict.fromkeys(["if", "then", "else"], same)
    if draft > 7:
        keywords |= dict.fromkeys(["minContains", "maxContains"], lambda: rng.randint(0, 2))
        keywords["dependentRequired"] = lambda: {rng.choice(NAMES): names()}
        nested["dependentSchemas"] = lambda: {rng.choice(NAMES): same()}
        nested |= {"prefixItems": lambda: [below(), below()], "items": below}
        nested |= dict.fromkeys(
            ["unevaluatedItems", "unevaluatedProperties"], lambda: rng.choice([False, below()])
        )
    else:
        nested["dependencies"] = lambda: {rng.choice(NAMES): rng.choice([names(), same()])}
        nested["items"] = lambda: rng.choice([{"allOf": [below()]}, [below()]])
        nested["additionalItems"] = below
    chosen = rng.sample(list(keywords), rng.randint(0, 3)) + rng.sample(
        list(nested), rng.randint(0, 4) if depth else 0
    )
    return {keyword: (keywords | nested)[keyword]() for keyword in chosen}


@pytest.mark.parametrize(
    ("draft", "uri"), [(4, DRAFT_4), (7, DRAFT_7), (2020, "https://json-schema.org/draft/2020-12/schema")]
)
def test_verdicts_equal_those_of_jsonschema(judge, draft, uri):
    rng = random.Random(draft)
    cases = []
    for _ in range(500):
        root = random_schema(rng, draft, ["#/definitions/shared"])
        schema = {"$schema": uri, "definitions": {"shared": random_schema(rng, draft, [], 1)}}
        schema |= root if isinstance(root, dict) else {"not": root}
        cases.append((schema, [random_value(rng) for _ in range(16)]))
    answers = judge([(schema, [json.dumps(value) for value in values]) for schema, values in cases])
    verdicts = []
    for (schema, values), answer in zip(cases, answers, strict=True):
        oracle = jsonschema.validators.validator_for(schema)(schema)
        for value, fault in zip(values, answer["faults"], strict=True):
            verdicts.append(oracle.is_valid(value))
            assert verdicts[-1] == (fault == ""), (schema, value, fault)
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


def test_what_the_masks_let_through_is_valid(judge):
    answers = judge(
        [(schema, [json.dumps(value) for value in values]) for schema, values in EXAMPLES.values()]
    )
    assert {
        name: answer for name, answer in zip(EXAMPLES, answers, strict=True) if any(answer.get("faults", "?"))
    } == {}


# Each is (schema, valid texts, invalid texts).
EDGES = [
    ({"multipleOf": 0.01}, ["19.99", "0.07", "1e300", "-0"], ["0.001", "1e-300"]),
    ({"multipleOf": 3}, ["3" * 40], ["1" + "0" * 40, "1e99"]),
    ({"type": "integer"}, ["1.0", "1e2", "1.5e1"], ["1.00000000000000000001", "1e-999"]),
    ({"exclusiveMaximum": 1}, ["0.9999999999999999"], ["0.99999999999999999999"]),
    ({"maximum": 10**30}, [str(10**30)], [str(10**30 + 1)]),
    (
        {"uniqueItems": True},
        ["[1, true]", '[["a", "b"], ["ab"]]'],
        ["[1, 1.0]", '[{"a":1,"b":2},{"b":2,"a":1}]'],
    ),
    ({}, [" 1\n"], ['{"a": 1, "\\u0061": 2}', "", "1 2", "1\0", "\ufeff1", '"\\ud800"', "NaN", "[" * 10**5]),
    ({"pattern": "^a$"}, [], ['"a\\n"']),
    ({"pattern": r"^\S.$"}, ['"é😀"'], ['"\u00a0a"', '"a\u2028"', '"a\\r"']),
    ({"pattern": r"^[\w-.]+[\s-]\d$"}, ['"a-. 1"', '"a\u30001"'], ['"é 1"', '"a ٣"']),
    ({"pattern": r"^[^\S\n][\uD83D\uDE00-\uD83D\uDE4F][^][[:]\p{Letter}$"}, ['" 😁\\n:é"'], ['"a😁a:é"']),
    ({"pattern": "^(a|b)*$"}, ['"' + "ab" * 25_000 + '"'], ['"' + "ab" * 25_000 + 'c"']),
    ({"pattern": r"^(\S+\s+){0,999}\S+$"}, ['"' + "a " * 999 + 'a"'], ['"' + "a " * 1000 + 'a"']),
    ({"format": "date"}, ['"2024-02-29"', "1"], ['"2023-02-29"', '"2024-02-29\\n"']),
    ({"format": "date", "pattern": "^2"}, ['"2024-02-29"'], ['"2023-02-29"']),
    ({"format": "time", "pattern": r"^\d\d:\d\d$"}, ['"12:30"'], ['"12:30:00Z"']),
    ({"format": "uri", "enum": ["file:///a"]}, ['"file:///a"'], []),
    ({"format": "date", "enum": ["2024-02-29", "soon", 1]}, ['"2024-02-29"', "1"], ['"soon"']),
    ({"not": {"format": "time"}}, ['"noon"'], ['"23:59:60Z"', '"12:00:00z"', '"12:00:00Z"']),
    ({"not": {"format": "uri"}}, ['"a"'], ['"ldap://[2001:db8::7]/c=GB"', '"news:comp.lang"']),
    ({"not": {"format": "email"}}, ['"a"'], [json.dumps('"a b"@c.org'), '"a@[127.0.0.1]"']),
    (
        {"oneOf": [{"format": "date"}, {"format": "date-time"}]},
        ['"2024-02-29"', '"2024-02-29T00:00:00Z"'],
        [],
    ),
    (
        {
            "x-notes": {"$id": "http://a.test/d", "type": "string"},
            "$defs": {"d": {"$id": "http://a.test/d", "type": "null"}},
            "$ref": "http://a.test/d",
        },
        ["null"],
        ['"a"'],
    ),
    ({"patternProperties": {"default": {"$anchor": "d", "type": "null"}}, "$ref": "#d"}, ["null"], ["1"]),
    ({"format": "uint8"}, ["255", '"a"'], ["256", "-1"]),
    ({"format": "regex"}, ['"a+"'], ['"(a"']),
    ({"format": "my-own", "my-keyword": False}, ['"a"'], []),
    (
        {
            "$id": "http://a.test/b/c",
            "$defs": {"d": {"$id": "../d", "$anchor": "e", "type": "null"}},
            "$ref": "/d#e",
        },
        ["null"],
        ["1"],
    ),
    ({"$dynamicAnchor": "n", "type": "array", "items": {"$dynamicRef": "#n"}}, ["[[]]"], ["[[1]]"]),
]


def test_numbers_patterns_and_syntax_follow_the_standards(judge):
    answers = judge([(schema, valid + invalid) for schema, valid, invalid in EDGES])
    for (schema, valid, invalid), answer in zip(EDGES, answers, strict=True):
        assert [bool(fault) for fault in answer["faults"]] == [False] * len(valid) + [True] * len(invalid), (
            schema
        )


def test_a_valid_reply_is_so_whether_or_not_a_rare_form_has_its_format(judge):
    """jsonschema judges twice: with a leap second as a time, and without."""
    rng = random.Random(1)
    usual, rare = "12:00:00Z", "23:59:60Z"

    def with_times(node):
        if isinstance(node, list):
            return [with_times(item) for item in node]
        if not isinstance(node, dict):
            return node
        parts = {key: part if key in ("enum", "const") else with_times(part) for key, part in node.items()}
        is_leaf = set(parts).isdisjoint([*NAMES, *PATTERNS, "shared", "enum", "const"])
        return {"format": "time"} if is_leaf and rng.random() < 0.4 and node is not root else parts

    def oracle(schema, times):
        checker = jsonschema.FormatChecker([])
        checker.checks("time")(lambda value: not isinstance(value, str) or value in times)
        return jsonschema.Draft202012Validator(schema, format_checker=checker)

    texts = [usual, rare, "noon"]
    values = [*texts, [rare], [usual, rare], [rare, "noon"], {"a": rare}, {"a": usual, "b": rare}, {rare: 1}]
    schemas = [with_times(root := random_schema(rng, 2020, [])) for _ in range(1500)]
    answers = judge([(schema, [json.dumps(value) for value in values]) for schema in schemas])
    disputed = agreed = passed = 0
    for schema, answer in zip(schemas, answers, strict=True):
        oracles = [oracle(schema, [usual]), oracle(schema, [usual, rare])]
        for value, fault in zip(values, answer["faults"], strict=True):
            verdicts = [one.is_valid(value) for one in oracles]
            assert fault or all(verdicts), (schema, value)
            disputed += verdicts == [True, False]
            agreed += all(verdicts)
            passed += not fault
    assert disputed > 20 and passed > 0.95 * agreed


def test_a_fault_says_where_and_why(judge):
    tags = {"anyOf": [{"type": "null"}, {"type": "array", "uniqueItems": True}]}
    schema = {"items": {"properties": {"a/b": tags}, "required": ["a/b"], "additionalProperties": False}}
    (answer,) = judge([(schema, ['[{"a/b": null}, {"a/b": [1, 2, 1]}]', "[{}]", '[{"c\\n": 1}]'])])
    assert answer["faults"] == [
        "the value at /1/a~1b has equal items at 0 and 2 ('uniqueItems' at #/items/properties/a~1b/anyOf/1)",
        "the value at /0 lacks 'a/b' ('required' at #/items)",
        "the value at /0/c\\n is not allowed (false at #/items/additionalProperties)",
    ]


def test_what_cannot_be_checked_is_refused(judge):
    dynamic = {
        "$dynamicAnchor": "n",
        "items": {"$id": "inner", "$dynamicAnchor": "n", "items": {"$dynamicRef": "#n"}},
    }
    cases = [
        ({"items": {"$ref": "other.json"}}, 2, "'$ref' at #/items"),
        ({"$ref": "#/absent"}, 4, "not there"),
        ({"anyOf": [{"type": "null"}, {"not": {"$ref": "#"}}]}, 2, "refers to itself"),
        (dynamic, 2, "'$dynamicRef'"),
        ({"pattern": "("}, 2, "'pattern' at #"),
        ({"pattern": "((ab){1000}){3000}"}, 2, "too large"),
        ({"pattern": "(" * 50_000 + ")" * 50_000}, 2, "nested"),
        ({"pattern": "^****[0-9]+$"}, 2, "'pattern' at #"),
        ({"minLength": -1}, 4, "'minLength'"),
        ({"multipleOf": 0}, 4, "'multipleOf'"),
        ({"not": [{}]}, 4, "#/not"),
        ({"$schema": "http://json-schema.org/draft-03/schema#", "divisibleBy": 2}, 2, "draft 3"),
    ]
    for (_, status, words), answer in zip(cases, judge([(case[0], []) for case in cases]), strict=True):
        assert answer["status"] == status and words in answer["refused"], answer


def chain(count, link):
    definitions = {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(count)}
    return {"$defs": definitions | {str(count): {"type": "null"}}, "$ref": "#/$defs/0"}


def test_unions_that_refer_to_each_other_take_no_exponential_work(judge):
    doubling = chain(100, lambda link: {"anyOf": [link, link]})
    sums, links = judge(
        [(EXAMPLES["ambiguous recursion"][0], [json.dumps(deep_sum(90))]), (doubling, ["null", "1"])]
    )
    assert sums["faults"] == [""] and links["faults"][0] == "" and "matches none" in links["faults"][1]


def test_a_check_that_takes_too_much_work_is_a_fault_also_below_not(judge):
    cases = [
        ({"not": {"pattern": "^(a+)+$"}}, json.dumps("a" * 60 + "b"), "steps"),
        ({"not": {"pattern": "[ab]*[cd]"}}, json.dumps("a" * 10**5), "steps"),
        (chain(5000, lambda link: {"not": link}), "1", "nested subschemas"),
    ]
    for (*_, words), answer in zip(
        cases, judge([(schema, [text]) for schema, text, _ in cases]), strict=True
    ):
        assert words in answer["faults"][0]
