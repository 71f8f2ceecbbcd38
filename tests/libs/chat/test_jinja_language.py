"""The interpreter against Jinja as transformers sets it up: the same text, or an error from both."""

import random
import unicodedata

import pytest
from support.templates import agrees, oracle, render

pytestmark = pytest.mark.filterwarnings("ignore:invalid escape sequence")

VARIABLES = {
    "s": " héllo, 世界 😀\n",
    "q": 'it\'s "q" \\ \t\u0001\u007f\u00a0\u2028<&>',
    "e": "",
    "n": None,
    "big": 2**64 - 1,
    "xs": [3, 1, 2],
    "ws": ["b", "A", "a", "C"],
    "d": {"b": "<é", "a": 1, "items": [1.5, None, True], "_x": {}},
    "people": [
        {"name": "Bo", "age": 3, "tags": {"k": 1}},
        {"name": "al", "age": 2},
        {"name": "Cy", "age": 3},
    ],
    "tree": [{"v": 1, "c": [{"v": 2, "c": [{"v": 3}]}]}, {"v": 4}],
}

EXPRESSIONS = r"""
1 + 2 * 3, 7 // -2, -7 % 3, 7.5 // 2, -7.5 % 2, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, 1 / 3, true + true, -xs[0] ** 2
1e15, 1e16, 0.0001, 0.00001, 1.5e300, 100.0, 0.1 + 0.2, -0.0, 123456789012345678.0, 5e-324
0x1F, 0o17, 0b11, 1_000, 1_0.5, 00, big, big > 1, big|tojson, big == 1
'a' 'b' "c", '\x41\u00e9\U0001F600\101\0\q\'', "}}", '%}', {'a': {'b': 1}}
1 ~ 2 * 3, 'a' ~ none ~ missing ~ [1], 'ab' * 2, 2 * [1], [1] + [2], (1,) + (2,), (), 'a' * -1
1 < 2 < 3, 1 < 2 > 2, 1 == 1.0 == true, [1, 2] < [1, 3], (1,) == [1], 'é' > 'z', d == d.copy()
'é' in s, 'a' in d, 4 not in xs, not 1 in xs, 1 in missing, '' in e, 'a' in d.keys()
0 or 'x', 1 and e, n or missing, 1 if n else 2, (1 if n) is defined, 1 if n else 2 if e else 3
s[2], s[-2], s[99], s[1:4], s[::-1], s[-3:], s[:-99], s[5:2], s[8:2:-2], s|length, s|list
xs[::-1], xs[1:], xs[-1], xs[3], xs[true], xs[n:n], xs.0, tree.0.c.0.v, (1, 2, 3)[1:], xs[::99]
d['items'], d.items(), d.keys(), d.values(), d.get('z'), d.get('z', 1), d._x, d.pop is defined, d[xs]
people[0]['items'] is callable, s.title is defined, n.x, s.x, d.__class__, {1: 'a', 1.0: 'b', (1, 2): n}
[s, q, "'", '"', '\xad\u200b\U000e0001', missing, n, 1.0], d
d|tojson, q|tojson, s|tojson(ensure_ascii=true), q|tojson(true), {1: 2, n: 3, 1.5: (), false: 0}|tojson
d|tojson(indent=2), d|tojson(indent=0), d|tojson(indent='\t', sort_keys=true), d|tojson(separators=(',', ':'))
s.strip(), s.lstrip(), s.rstrip(), s.strip(' h😀\n'), '\u3000\x1ca\x85'.strip(), s|trim, n|trim, s|trim('\n')
s.split(), s.split('l'), s.split(none, 1), s.rsplit('l', 1), s.rsplit(none, 1), e.split(), e.split(',')
'a\r\nb\rc\u2028\n'.splitlines(), 'a\r\nb'.splitlines(true), s.partition('l'), s.rpartition('z')
s.replace('l', 'LL'), s.replace('l', '', 1), s.replace('', '-'), e.replace('', '-'), 121|replace(1, 3)
s.startswith(' h'), s.endswith(('x', '\n')), s.startswith('é', 2), s.removeprefix(' '), s.removesuffix('x')
s.find('世'), s.rfind('l'), s.find('z'), s.count('l'), s.index('l', 4), s.count(''), xs.index(2), xs.count(1)
s.upper(), 'ÉΣ ΟΔΟΣ İ'.lower(), 'ßﬁ'|upper, "they're a-b".title(), "they're a-b (c"|title, 'ǆA'|capitalize
'12'.isdigit(), e.isalpha(), 'é1'.isalnum(), ' '.isspace(), 'a1'.islower(), 'A'.isupper(), s.isascii()
'é'.center(4, '*'), 'ab'|center(5), 'é'.ljust(3), 'é'.rjust(3, '世'), '-1'.zfill(4), '-'.join(ws)
'%s|%5d|%-4s|%05.1f|%r|%x|%%|%+d|%.2s|%e' % (n, 3, 'é', 2.55, 'a', 255, 1, s, 1.5)
'%(a)s' % d, '%s'|format(xs)
'{} {}'.format(1, n), '{1}{0}{x!r}{{}}'.format('a', 'b', x='c')
'{:>5}|{:*^6}|{:03d}|{:.2f}|{:.0%}|{:7}|{:+}'.format(1, 'é', -2, 1, 0.5, 1.5, 3)
missing|default('x'), n|default('x'), e|d('x', true), missing|default, missing|length, missing|list
'12'|int, ' -1_2 '|int, '1.9'|int, 'x'|int(7), 'ff'|int(base=16), 2.9|int, n|int, '1e3'|float, 'x'|float
-3|abs, 2.5|round, 2.675|round(2), 2.1|round(0, 'ceil'), 7|round, 2.19|round(1, 'floor')
'a\n\nb\n'|indent(2), 'a\n\nb'|indent('>', true, true), 'aa bb cc dd ee'|truncate(9, leeway=0), s|wordcount
'<'|safe + q, q + '<'|safe, ('<'|safe) ~ q, q|e|e, ['a'|safe], ('a'|safe).upper() + '<', q|tojson|safe
xs|first, xs|last, s|first, d|last, []|first
xs|sum, xs|min, ws|max, xs|reverse|list, s|reverse, xs|join(', ')
xs|sort, ws|sort, ws|sort(true, true), people|sort(attribute='age,name')|join(',', 'name'), ws|unique|list
d|dictsort, {'a': 2, 'b': 1}|dictsort(by='value'), d|items|list, missing|items|list, xs|batch(2, 0)|list
people|map(attribute='tags')|list, people|map(attribute='x', default=0)|list, ws|map('replace', 'a', 'z')|list
people|selectattr('age', 'equalto', 3)|list
people|rejectattr('tags')|list, xs|select('>', 1)|list, n|select|list
[]|select is iterable, []|select is sequence, 1 if []|select else 2, people|sum(attribute='age'), d|attr('a')
true is number, true is integer, 1 is true, d is sequence, s is iterable, n is iterable, missing is iterable
3 is odd, 4 is divisibleby 2, 1 is in xs, 1 is not none
n is sameas none, 'a' is lower, 1 is ne(2), d is mapping
range(3)|list, range(5, 0, -2)|list, range(2, 4)[0], dict(a=1), dict(d, a=2), dict([(1, 2)]), dict(**d)
strftime_now('%d %b %Y, %A %-d %B %H:%M:%S %j %% %z é')
""".strip().splitlines()

STATEMENTS = [
    "  {% if 1 %}\n  a\n  {% endif %}\n\n b \n",
    "a \n {%- if 1 -%} \n b \n {%+ endif +%}\n {{- 1 -}} \n {{ 2 }}\n {{+ 3 }}",
    "x {% if 1 %}\ny{% endif %} {% if 1 %}z{% endif %}\n\n",
    "a\r\n  {% if 1 %}\r\n{{ 'b\r\nc' }}\rd{% endif %}\r\n",
    " {# c #}\na {#- c -#} b{#+ c +#}\n{##}c\u3000{#-#} d",
    "a\n  {% raw %}\n{{ x }}{% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d { } {",
    "{{ 'a\\\nb' }}{% print 1 %}",
    "{% for x in xs %}{% if x == 1 %}a{% elif x == 2 %}b{% else %}c{% endif %}{% endfor %}",
    "{% for x in xs %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last }}"
    "{{ loop.length, loop.previtem, loop.nextitem, loop.cycle('a', 'b'), loop.changed(x > 2) }}{% endfor %}",
    "{% for k, v in d.items() if k != 'a' %}{{ k }}{{ loop.last }}"
    "{% endfor %}{% for k in d %}{{ k }}{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}{% set a, b = 1, 2 %}{{ b }}",
    "{% for x in missing %}a{% else %}b{% endfor %}{% for x in xs %}{% break %}{% else %}c{% endfor %}",
    "{% for x in range(9) %}{% if x is odd %}{% continue %}"
    "{% elif x > 4 %}{% break %}{% endif %}{{ x }}{% endfor %}",
    "{% for x in tree recursive %}{{ x.v }}@{{ loop.depth }}({{ loop(x.c) }}){% endfor %}",
    "{% for x in xs %}{% for y in ws[loop.index:] %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% set y = 0 %}{% for x in xs %}{{ y }}{% set y = y + x %}{{ y }}{% endfor %}{{ y }}{{ x }}",
    "{% if 1 %}{% set y = 1 %}{% endif %}{{ y }}{% with y = 2, z = y %}{{ y }}{{ z }}{% endwith %}{{ y }}",
    "{% for x in xs %}{{ s }}{% endfor %}{% set s = 1 %}{{ s }}",
    "{% macro m() %}{{ s }}{% endmacro %}{{ m() }}{% set s = 1 %}{{ m() }}",
    "{% for x in xs %}{{ s }}{% endfor %}{% if n %}{% set s = 1 %}{% endif %}{% set s = 2 %}",
    "{% for x in xs %}{% with %}{{ s }}{% endwith %}{% set s = 1 %}{% endfor %}{{ s }}",
    "{% for x in xs %}{% with %}{{ s }}{% endwith %}{% set s = 1 %}{% endfor %}",
    "{% set ns = namespace(done=false) %}{% for x in xs if not ns.done %}{{ x }}"
    "{% set ns.done = x == 1 %}{% endfor %}",
    "{% set ns = namespace({'a': 1}, b=2) %}{% set ns.me = ns %}{{ ns.me.me.a, ns['b'], ns.c }}",
    "{% set a = s + 'x' %}{% set b = a + 'y' %}{% set c = a + 'z' %}{% set b = b + b %}{{ a, b, c }}",
    "{% set g = xs|select %}{{ g|first }}{{ g|list }}{{ g|list }}",
    "{% set t %} a{{ 1 }}{% set y = 1 %} {% endset %}[{{ t }}{{ y }}]"
    "{% set t | trim | upper %} b {% endset %}{{ t }}",
    "{% filter upper | replace('A', 'b') %}a{{ s }}{% endfilter %}",
    "{% generation %}{% set y = 1 %}a{% endgeneration %}{{ y }}",
    "{% macro m(a, b=2, c=b) %}{{ a, b, c }}{% endmacro %}{{ m() }}{{ m(1, c=3) }}{{ m(*xs)|length }}",
    "{% macro m(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1, 2, z=3) }}{{ m() }}",
    "{% macro f(k) %}{{ k }}{{ f(k - 1) if k }}{{ g() }}"
    "{% endmacro %}{% macro g() %}.{% endmacro %}{{ f(3) }}",
    "{% macro m() %}{{ x }}{{ y }}{% endmacro %}{% set y = 1 %}{% for x in xs %}{{ m() }}{% endfor %}",
    "{% macro m(t) %}<{{ caller(t) if caller }}>{% endmacro %}"
    "{% call(v) m(1) %}{{ v }}{{ s }}{% endcall %}{{ m(2) }}",
]

ERRORS = r"""
{{ missing.x }}
{{ missing + 'a' }}
{{ missing|tojson }}
{{ missing() }}
{{ 'a' + 1 }}
{{ 'a' + n }}
{{ 1 in s }}
{{ 'a' in n }}
{{ 1 < 'a' }}
{{ 1 // 0 }}
{{ n|length }}
{{ n[1:] }}
{{ xs[::0] }}
{{ xs|select|length }}
{{ xs|items|list }}
{{ xs.append(1) }}
{{ d.update(a=2) }}
{{ s.split('') }}
{{ s|trim(1, 2) }}
{{ s|indent(wide=1) }}
{{ {xs: 1} }}
{{ range(100001) }}
{{ '%d' % 'a' }}
{{ '{} {}'.format(1) }}
{{ raise_exception('no') }}
{{ namespace(_a=1).a }}
{{ 1 + }}
{{ (1] }}
{{ 'a }}
{{ 01 }}
{{ '\x4' }}
{{ a ? b }}
{{ }}
{{ 1
{# a
{% raw %}a
{% if 1 %}
{% endif %}
{% if 1 %}{% endfor %}
{% break %}
{% for x in n %}{% endfor %}
{% for a, b in [xs] %}{% endfor %}
{% set d.a = 1 %}
{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}
{% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}
{% macro m() %}{% endmacro %}{% call m() %}{% endcall %}
""".strip().splitlines()


def differences(build, templates, variables=VARIABLES):
    """Also gives what Jinja made of each template."""
    answers = render(build, [{"template": each, "variables": variables} for each in templates])
    expected = [oracle(each, variables) for each in templates]
    rows = zip(templates, answers, expected, strict=True)
    return [
        (source, ours.get("text", ours), theirs) for source, ours, theirs in rows if not agrees(ours, theirs)
    ], expected


def test_features_render_as_in_jinja(build):
    different, expected = differences(build, ["{{ " + each + " }}" for each in EXPRESSIONS] + STATEMENTS)
    assert different == []
    assert [each for each in expected if isinstance(each, Exception)] == []


def test_errors_are_errors_in_both(build):
    different, expected = differences(build, ERRORS)
    assert different == []
    assert all(isinstance(each, Exception) for each in expected)


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("{% include 'x' %}", "the tag 'include'"),
        ("{{ xs|groupby('a') }}", "the filter 'groupby'"),
        ("{{ s is filter }}", "the test 'filter'"),
        ("{{ s.swapcase() }}", "the method 'swapcase'"),
        ("{{ cycler(1) }}", "the function 'cycler'"),
        ("{{ 2 ** 64 }}", "an integer beyond 64 bits"),
        ("{{ xs|select }}", "printing a generator"),
        ("{{ '{:,}'.format(1) }}", "the format ','"),
        ("{{ strftime_now('%f') }}", "the time format %f"),
    ],
)
def test_what_is_missing_fails_by_name_and_line(build, source, named):
    (answer,) = render(
        build, [{"template": "a\r\n{# \n #}" + source + "\n\n{{ 1 }}", "variables": VARIABLES}]
    )
    assert answer == {"status": 6, "error": f"line 3: {named} is not implemented"}


@pytest.mark.heavy
def test_every_character_is_cased_escaped_and_stripped_as_in_python(build):
    characters = [chr(i) for i in range(0x20000) if unicodedata.category(chr(i)) not in ("Cn", "Cs", "Co")]
    source = (
        "{% for c in cs %}{{ [c, c.upper(), c.lower(), c.title(), c.strip(), c.isalpha()] }}\n{% endfor %}"
    )
    variables = {"cs": "".join(characters)}
    (answer,) = render(build, [{"template": source, "variables": variables}])
    pairs = zip(answer["text"].split("\n"), oracle(source, variables).split("\n"), strict=True)
    assert [pair for pair in pairs if pair[0] != pair[1]] == []


# Numbers, strings and lists: each form takes operands of the kinds in its braces, and sometimes of any kind.
ATOMS = {
    "N": ["i0", "i1", "i2", "i3", "m1", "m7", "f", "g", "yes"],
    "S": ["s", "q", "e", "w", "c", "d.b", "num"],
    "L": ["xs", "ws", "people", "d", "none_", "missing", "empty"],
}
FORMS = {
    "N": "{N} + {N};{N} - {N};{N} * {N};{N} / {N};{N} // {N};{N} % {N};-{N};{N}|abs;{N}|round(i1);{S}|int;"
    "{S}|float;{L}|length;{S}|length;{S}.find({S});{S}.rfind({S}, {N});{S}.count({S}, {N}, {N});"
    "{N} < {N} <= {N};{S} >= {S};{L} == {L};{S} in {S};{S} not in {L};not {L};{S}.endswith({S});"
    "{S}.startswith({S}, {N});{L}|sum;{N} is odd;{L} is sequence;{L} is iterable;{N} is number;"
    "{N} and {N};{N}|int;{S} is lower",
    "S": "{S} + {S};{S} ~ {N};{L} ~ {S};{S} * {N};{S}[{N}];{S}[{N}:{N}];{S}[{N}::{N}];{S}.strip({S});"
    "{S}|trim;{S}.rstrip();{S}.replace({S}, {S}, {N});{S}|upper;{S}|title;{S}.title();{S}|capitalize;"
    "{L}|join({S});{L}|tojson;{S}|tojson(yes);{L}|tojson(indent={N});{L}|string;"
    "{S}|indent({N}, {N}, {N});{S}|center({N});{L}|first;{L}|last;{L}|max;{L}[{N}];{L}[{S}];"
    "{S} or {S};{S} if {N} else {S};{S}|default({S}, {N});{S}|safe;{S}|e;'%s %r' % ({S}, {L});"
    "'%+8.3f' % {N};'{{:>4}}{{}}'.format({S}, {N});{S}.zfill({N});{S}|reverse",
    "L": "[{S}, {N}];({S}, {S});{{{S}: {L}, {N}: {S}}};{L} + {L};{L} * {N};{L}[{N}:{N}:{N}];{L}[:{N}];"
    "{S}.split({S});{S}.split(none, {N});{S}.rsplit({S}, {N});{S}.rsplit(none, {N});{S}.splitlines();"
    "{S}.rpartition({S});{S}|list;{L}|sort;{L}|unique|list;{L}|reverse|list;{L}|select|list;"
    "{L}|reject('string')|list;{L}|map('string')|list;{L}|items|list;{L}|dictsort;{L}.items();"
    "{L}|selectattr('age', 'ge', {N})|list;range({N}, {N})|list",
}
OPERANDS = VARIABLES | {
    "i0": 0,
    "i1": 1,
    "i2": 2,
    "i3": 3,
    "m1": -1,
    "m7": -7,
    "f": 2.5,
    "g": -1e-5,
    "yes": True,
}
OPERANDS |= {"w": "a bb  a\r\nA", "c": "a", "num": "12", "none_": None, "empty": []}


def random_expression(generator, kind, depth):
    class Operands(dict):
        def __missing__(self, wanted):
            inner = random_expression(generator, wanted if generator.random() < 0.93 else None, depth - 1)
            return f"({inner})" if generator.random() < 0.9 else inner

    kind = kind or generator.choice("NSL")
    if depth == 0 or generator.random() < 0.15:
        return generator.choice(ATOMS[kind])
    return generator.choice(FORMS[kind].split(";")).format_map(Operands())


def test_random_expressions_render_as_in_jinja(build):
    generator = random.Random(1)
    templates = ["{{ " + random_expression(generator, None, 1 + i % 3) + " }}" for i in range(4000)]
    different, expected = differences(build, templates, OPERANDS)
    refused = [
        row for row in different if isinstance(row[1], dict) and "is not implemented" in row[1]["error"]
    ]
    assert [row for row in different if row not in refused] == []
    assert len(refused) < len(templates) / 200
    assert sum(isinstance(each, str) for each in expected) > len(templates) / 2


def test_random_whitespace_control_renders_as_in_jinja(build):
    generator = random.Random(2)
    tags = ["{%L set a = 1 R%}", "{#L c R#}", "{{L 1 }}", "{{ 1 -}}", "{%L raw %} \n {%L endraw R%}"]
    texts = ["", " ", "\n", "\r\n", " \t", "a", "\n  ", "\u00a0", "\r"]

    def piece():
        tag = generator.choice(tags)
        for side in "LLR":
            tag = tag.replace(side, generator.choice(["", "", "-", "+"]), 1)
        return "".join(generator.choices(texts, k=2)) + tag + generator.choice(texts)

    different, expected = differences(build, [piece() + piece() + piece() for _ in range(600)])
    assert different == []
    assert all(isinstance(each, str) for each in expected)


def random_block(generator, depth):
    forms = ["{{ V }}.", "{% set V = V ~ 1 %}", "{% set V = 2 %}", "{{ m(V) if m }}"]
    forms += [
        "{% if V %}B{% else %}B{% endif %}",
        "{% for V in [3, 4] %}B{% endfor %}",
        "{% for i in [5] if V %}B{% endfor %}",
        "{% with V = V %}B{% endwith %}",
        "{% set V %}B{% endset %}",
        "{% macro m(V) %}B{% endmacro %}",
        "{% generation %}B{% endgeneration %}",
    ] * (depth > 0)
    fill = {"V": lambda: generator.choice("abc"), "B": lambda: random_block(generator, depth - 1)}
    return "".join(fill[c]() if c in fill else c for c in "".join(generator.choices(forms, k=3)))


def test_random_scopes_render_as_in_jinja(build):
    generator = random.Random(3)
    templates = [random_block(generator, 2) + random_block(generator, 0) for _ in range(400)]
    different, expected = differences(build, templates, {"a": "A", "b": "B"})
    assert different == []
    assert sum(isinstance(each, str) for each in expected) > len(templates) / 2
