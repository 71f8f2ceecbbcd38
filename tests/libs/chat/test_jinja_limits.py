"""A template that would not end, or use up the stack or the memory, is refused. Large work is not."""

import pytest
from support.templates import render

SMALL = {"steps": 200_000, "created_bytes": 2**24, "string_bytes": 2**16}


def repeated(count, start, step, after=""):
    """Sets ns.x to `start`, and then `count` times to `step`."""
    loop = f"{{% for i in range({count}) %}}{{% set ns.x = {step} %}}{{% endfor %}}"
    return f"{{% set ns = namespace(x={start}) %}}{loop}{after}"


def answer_to(build, source, limits=SMALL, **variables):
    return render(build, [{"template": source, "variables": variables, "limits": limits}])[0]


REFUSED = {
    "loops": (
        "{% set r = range(999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
        "200000 steps",
    ),
    "shared lists": (repeated(60, "1", "(ns.x, ns.x)", "{{ {ns.x: 1} }}"), "200000 steps"),
    "searches": (
        "{% set s = 'a'.ljust(60000) %}{% for i in range(999) %}{{ 'b' in s }}{% endfor %}",
        "200000 steps",
    ),
    "doubled string": (repeated(99, "'a'", "ns.x + ns.x"), "longer than the limit of 65536 bytes"),
    "repeated string": ("{{ 'ab' * 9223372036854775807 }}", "longer than the limit"),
    "padding": ("{{ 'a'|center(99999999999) }}", "longer than the limit"),
    "output": ("{% for i in range(9999) %}0123456789{% endfor %}", "longer than the limit"),
    "doubled list": (repeated(99, "[1]", "ns.x + ns.x"), "creates more than the limit of 16777216 bytes"),
    "repeated list": ("{{ [1] * 99999999999 }}", "steps"),
    "nested lists": (repeated(999, "1", "[ns.x]"), "nested deeper than the limit of 160"),
    "nested generators": (repeated(999, "[1]", "ns.x|select"), "nested deeper than the limit of 160"),
    "macro": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "limit of 1000 levels"),
    "default": ("{% macro f(a=f()) %}{% endmacro %}{{ f() }}", "limit of 1000 levels"),
    "macro in loops": (
        "{% macro f() %}"
        + "{% for a in [1] %}" * 90
        + "{{ f() }}"
        + "{% endfor %}" * 90
        + "{% endmacro %}{{ f() }}",
        "limit of 1000 levels",
    ),
    "loop condition": (
        "{% macro f() %}{% for a in [1] if f() %}{% endfor %}{% endmacro %}{{ f() }}",
        "limit of 1000 levels",
    ),
    "call block": (
        "{% macro f() %}{{ caller() if caller }}{% call f() %}{% endcall %}{% endmacro %}{{ f() }}",
        "limit of 1000 levels",
    ),
    "recursive loop": ("{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "limit of 1000 levels"),
    "brackets": ("{{ " + "[(" * 9999 + ")]" * 9999 + " }}", "nested deeper than the limit of 100"),
    "arguments": ("{{ " + "a|b(1 + 2 * " * 9999 + ")" * 9999 + " }}", "nested deeper than the limit of 100"),
    "prefixes": ("{{ " + "not " * 9999 + "1 }}", "nested deeper than the limit of 100"),
    "signs": ("{{ " + "- " * 9999 + "1 }}", "nested deeper than the limit of 100"),
    "blocks": ("{% if 1 %}" * 9999, "nested deeper than the limit of 100"),
    "targets": ("{% set " + "(" * 9999 + ")" * 9999 + " %}", "nested deeper than the limit of 100"),
    "chain": ("{{ 1" + " + 1" * 9999 + " }}", "deeper than the limit of 500"),
    "name": ("{{ " + "a" * 257 + " }}", "longer than the limit of 256"),
    "source": ("a" * (2**20 + 1), "the limit is 1048576"),
    "kept macro": (
        "{% set ns = namespace() %}{% with %}{% macro f() %}{% endmacro %}{% set ns.f = f %}"
        "{% endwith %}{{ ns.f() }}",
        "after its scope",
    ),
    "kept loop": (repeated(1, "1", "loop", "{{ ns.x.last }}"), "after its end"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(build, name):
    source, message = REFUSED[name]
    assert message in answer_to(build, source)["error"]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{ 1" + " + 1" * 490 + " }}", "491"),
        ("{{ " + "(" * 90 + "1" + ")" * 90 + " }}", "1"),
        ("{% if 0 %}" + "{% elif 0 %}" * 2000 + "{% else %}a{% endif %}", "a"),
        ("{% macro f(n) %}{% if n %}{{ f(n - 1) }}{% else %}a{% endif %}{% endmacro %}{{ f(300) }}", "a"),
        (repeated(150, "1", "[ns.x]", "{{ ns.x|tojson|length }}"), "301"),
        (repeated(15000, "1", "namespace(next=ns.x)", "a"), "a"),
    ],
    ids=["chain", "brackets", "branches", "recursion", "nested lists", "linked namespaces"],
)
def test_allowed(build, source, text):
    assert answer_to(build, source)["text"] == text


@pytest.mark.heavy
def test_the_default_limits_end_an_endless_template(build):
    source = "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}"
    assert "8000000 steps" in answer_to(build, source, {})["error"]


def test_a_string_built_piece_by_piece_costs_only_its_length(build):
    source = repeated(5000, "''", "ns.x + '01234' ~ '56789'", "{{ ns.x|length }}")
    assert answer_to(build, source, SMALL | {"created_bytes": 1_500_000})["text"] == "50000"


@pytest.mark.heavy
def test_work_is_linear_in_the_conversation(build, test_data):
    count = 10_000
    messages = [
        {"role": ["user", "assistant"][i % 2], "content": f"§{i} " + "word " * 20} for i in range(count + 1)
    ]
    limits = {"steps": 300 * count, "created_bytes": 5000 * count}
    for path in test_data("templates").glob("*.jinja"):
        answer = answer_to(build, path.read_text(), limits, messages=messages, bos_token="", eos_token="")
        assert answer.get("text", "").count("§") == len(messages), (path.name, answer.get("error"))
