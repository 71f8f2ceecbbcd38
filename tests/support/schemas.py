"""Schemas as users write them, each with instances that a constraint must let through, and random ones."""

import datetime
import enum
import uuid
from fractions import Fraction
from typing import Annotated, Literal

import jsonschema
import pydantic


class Unit(enum.Enum):
    CELSIUS = "°C"
    FAHRENHEIT = "°F"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = pydantic.Field(9, ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    weight: float = pydantic.Field(gt=0, lt=100.5)


class Person(pydantic.BaseModel):
    """Somebody."""

    name: str = pydantic.Field(min_length=1, max_length=12, description="In full")
    born: datetime.date
    key: uuid.UUID | None = None
    unit: Unit = Unit.CELSIUS
    place: tuple[float, float] | None = None
    pets: list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]] = []
    scores: dict[str, int] = {}
    friend: "Person | None" = None


ADA = Person(
    name="Zoë 😀",
    born=datetime.date(2000, 2, 29),
    key=uuid.UUID(int=2**100),
    place=(-1.5, 1e-07),
    pets=[Cat(), Dog(weight=0.25)],
    scores={"a\n": -3},
    friend=Person(name="B", born=datetime.date(1, 1, 1)),
)
ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def exact_multiple_of(judge, step, value, _):
    if judge.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")


def validator(schema):
    """jsonschema for the schema's draft, but without dividing floats."""
    draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    return jsonschema.validators.extend(draft, {"multipleOf": exact_multiple_of})(schema)


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def operation(name):
    return record(left={"$ref": "#"}, op={"const": name})


def deep_sum(depth):
    return 1 if depth == 0 else {"left": deep_sum(depth - 1), "op": "+-*"[depth % 3]}


# Each is (schema, valid instances).
EXAMPLES = {
    "anything": ({}, [None, True, -0.5, 1e22, "", '\\"/\b\x00\x7f\u2028', [[], {}], {"": {"a": [1, "x"]}}]),
    "pydantic": (
        Person.model_json_schema(),
        [ADA.model_dump(mode="json"), {"name": "A", "born": "1999-12-31"}],
    ),
    "zod": (
        {"$schema": DRAFT_7}
        | record(
            email={"type": "string", "pattern": ZOD_EMAIL},
            age={"type": "integer", "minimum": -(2**53) + 1, "maximum": 2**53 - 1},
            pair={"type": "array", "items": [STRING, INTEGER], "additionalItems": False, "minItems": 2},
            note={"anyOf": [{"not": {}}, STRING]},
            again={"$ref": "#/properties/pair/items/1"},
            map={"type": "object", "propertyNames": {"enum": ["x", "y"]}, "additionalProperties": INTEGER},
        ),
        [{"email": "a.b@c.de", "age": 2**53 - 1, "pair": ["", 1], "note": "n", "again": 0, "map": {"y": 1}}],
    ),
    "strict": (
        record(
            steps={"type": "array", "items": {"$ref": "#/$defs/a~1b%20c"}}, final={"type": ["string", "null"]}
        )
        | {"$defs": {"a/b c": record(why=STRING, **{'é"\n': {"type": "boolean"}})}},
        [{"steps": [{"why": "x", 'é"\n': False}] * 2, "final": None}],
    ),
    "ambiguous recursion": ({"anyOf": [INTEGER, *map(operation, "+-*")]}, [deep_sum(3)]),
    "optional members": (
        {"properties": {"a": INTEGER, "ab": STRING, "b": False, "c": True}, "minProperties": 1},
        [{"a": 1}, {"ab": ""}, {"a": 1, "c": []}],
    ),
    "other members": (
        {"properties": {"a": INTEGER}, "required": ["z"], "additionalProperties": STRING, "maxProperties": 4},
        [{"z": ""}, {"a": 1, "z": "", "aa": "x", "": "y"}],
    ),
    "one of two members": (
        {"properties": {"a": INTEGER, "b": INTEGER}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": 2}, {"a": 1, "b": 2}],
    ),
    "intersection": (
        {"allOf": [{"properties": {"a": {"minimum": 3}}, "required": ["a"]}, record(a=INTEGER, b=STRING)]},
        [{"a": 3, "b": ""}],
    ),
    "enum": (
        {"enum": ["a", "ab", "東😀", "", 1, 10, 1.5, None, [1, {"k": "v"}], {}, "too long"], "maxLength": 2},
        ["a", "ab", "東😀", "", 1, 10, 1.5, None, [1, {"k": "v"}], {}],
    ),
    "typed enum": ({"type": "integer", "enum": [1, "1", 2.5, 7], "maximum": 5}, [1]),
    "one of": (
        {
            "oneOf": [
                {"type": "integer", "maximum": 0},
                {"type": "number", "exclusiveMinimum": 0},
                {"const": "a"},
            ]
        },
        [0, -4, 0.001, "a"],
    ),
    "tuple": (
        {"prefixItems": [INTEGER, STRING], "items": {"type": "null"}, "minItems": 1, "maxItems": 4},
        [[1], [1, ""], [1, "", None, None]],
    ),
    "counted items": ({"type": "array", "items": INTEGER, "minItems": 3, "maxItems": 5}, [[1] * 3, [1] * 5]),
    "no items": ({"type": "array", "items": False}, [[]]),
    "lengths": ({"type": "string", "minLength": 2, "maxLength": 3}, ["😀😀", "\n\\é", "abc"]),
    "long string": ({"type": "string", "minLength": 25, "maxLength": 30}, ["é" * 25, "x" * 30]),
    "pattern and length": (
        {"type": "string", "pattern": "^(abc|[東-果]{5}|😀\\.)+$", "minLength": 7, "maxLength": 8},
        ["abc東東東東東", "😀.😀.abc"],
    ),
    "counted pattern": ({"type": "string", "pattern": "^[^,]{60,70}$"}, ["é" * 60]),
    "long pattern": (
        {"type": "string", "pattern": "^[a-z ]+$", "minLength": 50, "maxLength": 60},
        ["a" * 60],
    ),
    "search": ({"type": "string", "pattern": "a\\d|^b|c$", "maxLength": 4}, ["xa1x", "bx", "xc"]),
    "negated classes": ({"type": "string", "pattern": "^\\D\\W\\S[^\\d\\s].$"}, ["a-é東😀"]),
    "decimal": ({"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}, ["-1.50", ".5"]),
    "password": ({"type": "string", "pattern": r"^(?=.*\d)(?=.*[A-Z])\w{4,6}?$"}, ["a1bC"]),
    "open interval": ({"type": "number", "exclusiveMinimum": 0.1, "exclusiveMaximum": 0.3}, [0.2, 0.1000001]),
    "tiny": ({"type": "number", "minimum": 1e-30, "maximum": 2e-30}, []),
    "huge": ({"type": "integer", "minimum": 1e30, "maximum": 1.7976931348623157e308}, [10**31]),
    "64 bits": (
        {"type": "number", "exclusiveMinimum": 2**64 - 4, "exclusiveMaximum": 2**64 - 1},
        [2**64 - 2],
    ),
    "multiples": ({"type": "number", "multipleOf": 15, "minimum": -31, "maximum": 1000}, [-30, 0, 990]),
    "draft 4": (
        {"$schema": DRAFT_4, "type": "integer", "minimum": 1, "exclusiveMinimum": True, "maximum": 2},
        [2],
    ),
}


NUMBER = {"type": "number"}


def optional(**properties):
    return {"type": "object", "properties": properties}


def array(items, **more):
    return {"type": "array", "items": items, **more}


# Each is (schema, values that the mask lets through, values that it does not).
WRITTEN_BY_PEOPLE = {
    "set of strings": (array(STRING, uniqueItems=True), [["a", "ab", ""]], [["a", "b", "a"], ["", ""]]),
    "set of numbers": (array(NUMBER, uniqueItems=True), [[1, 10, 1.5]], [[1, 1], [10, 2, 10, 3]]),
    "sets in a list": (array(array(STRING, uniqueItems=True)), [[["a"], ["a", "b"]]], [[["a"], ["b", "b"]]]),
    "set of choices": (
        array({"enum": ["a", "ab", "é", 1, 10, None, [1]]}, uniqueItems=True, minItems=2, maxItems=4),
        [["ab", "a"], [[1], 10, 1, "é"]],
        [["a"], [None, None], [[1], [1]], ["a", "ab", 1, 10, None]],
    ),
    "set of digits": (
        array(INTEGER | {"minimum": 1, "maximum": 3}, uniqueItems=True, minItems=3),
        [[3, 1, 2]],
        [[1, 2, 2], [1, 2, 4]],
    ),
    "price": (NUMBER | {"multipleOf": 0.01}, [19.99, -0.07, 3, 2.5], [0.001, 19.995]),
    "half stars": (NUMBER | {"minimum": 0, "maximum": 5, "multipleOf": 0.5}, [0, 4.5, 5.0], [4.25, 0.2, 5.5]),
    "round sums": (INTEGER | {"multipleOf": 250000, "minimum": 1}, [750000, 10**9], [25000, 250001, 260000]),
    "two steps": ({"type": "number", "multipleOf": 0.75, "allOf": [{"multipleOf": 2}]}, [6, -12], [1.5, 4]),
    "odd": (INTEGER | {"not": {"multipleOf": 2}}, [1, -33], [0, 10]),
    "own keyword": (NUMBER | {"unit": "kg", "minLenght": 3}, [1.5], ["a"]),
    "unknown format": (STRING | {"format": "file-path"}, ["a b"], [1]),
    "patterned keys": (
        {"type": "object", "patternProperties": {"^[a-z]+$": INTEGER}},
        [{}, {"ab": 1, "a": 2}],
        [{"a": "x"}],
    ),
    "overlapping patterns": (
        optional(xa={"maximum": 8})
        | {"patternProperties": {"^x": INTEGER, "a$": {"minimum": 5}}, "additionalProperties": STRING},
        [{"xb": 1, "xa": 6, "y": "", "xxa": 9}],
        [{"xa": 4}, {"xa": 9}, {"xa": "s"}, {"xxa": 1}, {"y": 1}],
    ),
    "two members": (
        {"type": "object", "additionalProperties": INTEGER, "minProperties": 2},
        [{"a": 1, "b": 1}],
        [{}, {"a": 1}],
    ),
    "two of three": (
        optional(a=INTEGER, b=INTEGER, c=INTEGER)
        | {"required": ["c"], "minProperties": 2, "maxProperties": 2},
        [{"b": 1, "c": 1}, {"c": 1, "a": 1}],
        [{"c": 1}, {"a": 1, "b": 1}, {"a": 1, "b": 1, "c": 1}],
    ),
    "any order": (
        optional(a=INTEGER, ab=STRING, é=INTEGER, z=INTEGER)
        | {"required": ["ab"], "additionalProperties": True},
        [{"z": 1, "é": 2, "ab": "", "other": [], "a": 1}],
        [{"z": 1, "a": 1}, {"ab": "", "a": "x"}],
    ),
    "overlapping oneOf": (
        {"oneOf": [INTEGER | {"minimum": 0}, INTEGER | {"maximum": 9}]},
        [-1, 10],
        [0, 9],
    ),
    "integer or number": ({"oneOf": [INTEGER, NUMBER, STRING]}, [1.5, "a"], [1, 2.0]),
    "either member": (
        optional(radius=NUMBER, width=NUMBER, height=NUMBER)
        | {"oneOf": [{"required": ["radius"]}, {"required": ["width", "height"]}]},
        [{"radius": 1}, {"radius": 1, "width": 1}, {"width": 1, "height": 2}],
        [{}, {"width": 1}, {"radius": 1, "width": 1, "height": 2}],
    ),
    "tags as patterns": (
        {
            "oneOf": [
                record(kind=STRING | {"pattern": f"^{kind}$"}, parts=array({"$ref": "#"}))
                for kind in "abcdefghijkl"
            ]
        },
        [{"kind": "a", "parts": [{"kind": "l", "parts": []}]}],
        [{"kind": "a", "parts": [{"kind": "m", "parts": []}]}],
    ),
    "either list": ({"oneOf": [array(STRING), array(INTEGER)]}, [["a"], [1, 2]], [[], ["a", 1]]),
    "word or any other": ({"oneOf": [{"enum": ["auto", 1]}, STRING]}, [1, "aut", "autos"], ["auto"]),
    "dependent member": (
        optional(card=STRING, expiry=STRING) | {"dependentRequired": {"card": ["expiry"]}},
        [{}, {"expiry": ""}, {"card": "", "expiry": ""}, {"expiry": "", "card": ""}],
        [{"card": ""}],
    ),
    "old dependencies": (
        {"$schema": DRAFT_4, "dependencies": {"a": ["b"], "b": {"properties": {"c": {"minimum": 5}}}}}
        | optional(a=INTEGER, b=INTEGER, c=INTEGER),
        [{"c": 1}, {"a": 1, "b": 1, "c": 5}],
        [{"a": 1}, {"c": 1, "b": 1}],
    ),
    "condition": (
        record(land={"enum": ["US", "NL"]}, code=STRING)
        | {"if": {"properties": {"land": {"const": "US"}}}}
        | {"then": optional(code={"pattern": "^\\d{5}$"}), "else": optional(code={"maxLength": 2})},
        [{"land": "US", "code": "12345"}, {"land": "NL", "code": "ab"}],
        [{"land": "US", "code": "ab"}, {"land": "NL", "code": "12345"}],
    ),
    "many conditions": (
        record(kind={"enum": [*range(30)]}, size=INTEGER)
        | {
            "allOf": [
                {"if": optional(kind={"const": i}), "then": optional(size={"const": -i})} for i in range(29)
            ]
        },
        [{"kind": 28, "size": -28}, {"kind": 29, "size": 7}],
        [{"kind": 28, "size": 7}, {"kind": 1, "size": 7}],
    ),
    "not": (
        STRING | {"not": {"anyOf": [{"enum": ["root"]}, {"pattern": "^_"}]}},
        ["roo", "a_"],
        ["root", "_a"],
    ),
    "not both": (
        optional(a=INTEGER, b=INTEGER) | {"not": {"required": ["a", "b"]}},
        [{}, {"a": 1}, {"b": 1}],
        [{"a": 1, "b": 1}],
    ),
    "contains": (array(INTEGER, contains={"const": 7}, maxItems=3), [[7], [1, 2, 7]], [[], [1, 2, 3]]),
    "unevaluated": (
        {"allOf": [optional(a=INTEGER)], "unevaluatedProperties": STRING},
        [{"b": "", "a": 1}],
        [{"b": 1}],
    ),
    "word boundary": (
        STRING | {"pattern": "\\boats\\b|\\Bx", "maxLength": 9},
        ["oats", "a oats!", "ax"],
        ["goats", "oats_", "éoats", "x"],
    ),
    "ids and anchors": (
        {"$id": "https://example.com/a/root.json"}
        | record(a={"$ref": "../b/item.json"}, b={"$ref": "#word"}, c={"$ref": "root.json#/$defs/n"})
        | {
            "$defs": {
                "item": {"$id": "/b/item.json", "$ref": "#/$defs/n", "$defs": {"n": {"type": "null"}}},
                "word": STRING | {"$anchor": "word"},
                "n": INTEGER,
            }
        },
        [{"a": None, "b": "", "c": 1}],
        [{"a": 1, "b": "", "c": 1}, {"a": None, "b": 1, "c": 1}],
    ),
    "old ids": (
        {"$schema": DRAFT_4, "definitions": {"n": INTEGER | {"id": "#count"}}}
        | record(a={"$ref": "#count", "type": "string"}),
        [{"a": 1}],
        [{"a": ""}],
    ),
}


def many(items, values):
    return array(items), values


def label(i):
    return f"{i * 7919 % 100003:x}-label"


# From a count to a schema of that size, and a value.
LARGE = {
    "constants": lambda n: many({"anyOf": [{"const": label(i)} for i in range(n)]}, [label(n - 1), label(7)]),
    "labelled values": lambda n: many(
        {"oneOf": [{"const": i, "title": label(i)} for i in range(n)]}, [n - 1, 7]
    ),
    "optional properties": lambda n: many(
        optional(**{label(i): STRING | {"title": "T"} for i in range(n)}),
        [{label(n - 1): "a", label(7): "b"}],
    ),
    "tagged objects": lambda n: many(
        {"oneOf": [record(text=STRING, kind={"const": label(i)}, **{f"n{i}": INTEGER}) for i in range(n)]},
        [{"text": "a", "kind": label(7), "n7": 1}],
    ),
    "untagged objects": lambda n: many(
        {"anyOf": [record(text=STRING | {"maxLength": 50 + i}, **{label(i): INTEGER}) for i in range(n)]},
        [{"text": "a", label(7): 1}],
    ),
    "patterns": lambda n: many(
        {"anyOf": [STRING | {"pattern": f"^{label(i)} [a-z]{{1,3}}$"} for i in range(n)]}, [label(7) + " ab"]
    ),
    "ranges": lambda n: many(
        {"oneOf": [INTEGER | {"minimum": 10 * i, "maximum": 10 * i + 5} for i in range(n)]}, [71, 10 * n - 6]
    ),
}


def random_pattern(rng, depth=2):
    atoms = ["a", "b", "[a-c]", "[^a]", ".", "\\d", "\\W", "é", '"', "\\\\", "\\n"]
    parts = []
    for _ in range(rng.randint(1, 3)):
        atom = f"({random_pattern(rng, depth - 1)})" if depth and rng.random() < 0.3 else rng.choice(atoms)
        parts.append(atom + rng.choice(["", "", "", "?", "*", "+", "{2}", "{1,2}", "{2,}"]))
    return ("|" if rng.random() < 0.3 else "").join(parts)


def random_schema(rng, depth=3):
    """Nothing may satisfy it, and its oneOf may overlap."""

    def inner():
        return random_schema(rng, depth - 1)

    def bound():
        return rng.choice([rng.randint(-20, 20), round(rng.uniform(-200, 200), rng.randint(0, 3))])

    def names():
        return rng.sample(["a", "b", "name", "é"], rng.randint(0, 3))

    types = ["null", "boolean", "integer", "number", "string", "array", "object"]
    keywords = {
        "type": lambda: rng.sample(types, rng.randint(1, 3)),
        "enum": lambda: rng.sample([0, 1, 2.5, "a", "bb", "", None, True, [], [1], {"a": 1}], 5),
        "pattern": lambda: rng.choice(["^(%s)$", "%s"]) % random_pattern(rng, 1),
        "multipleOf": lambda: rng.choice([rng.randint(1, 7), 0.25, 0.3, 200]),
        "required": names,
        "dependentRequired": lambda: {name: names() for name in names()},
        "uniqueItems": lambda: True,
        **dict.fromkeys(["minProperties", "maxProperties"], lambda: rng.randint(0, 3)),
        **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], bound),
        **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems"], lambda: rng.randint(0, 4)),
    }
    chosen = rng.sample(list(keywords), rng.randint(0, 3)) + ["type"] * (rng.random() < 0.6)
    if depth:
        nested = {
            "properties": lambda: {name: inner() for name in names()},
            "additionalProperties": lambda: rng.choice([False, True, inner()]),
            "items": lambda: rng.choice([inner(), {"$ref": "#"}]),
            "patternProperties": lambda: {rng.choice(["^a", "e$"]): inner()},
            "dependentSchemas": lambda: {"a": inner()},
            **dict.fromkeys(["not", "contains", "if", "then", "else"], inner),
            **dict.fromkeys(["prefixItems", "anyOf", "oneOf", "allOf"], lambda: [inner(), inner()]),
        }
        keywords |= nested
        chosen += rng.sample(list(nested), rng.randint(0, 2))
        chosen += ["then", "else"] * ("if" in chosen)
    return {keyword: keywords[keyword]() for keyword in chosen}
