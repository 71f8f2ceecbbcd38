"""Every operation on strings keeps track of whose text each byte is. «» marks that of a message."""

import pytest
from support.templates import marked, render

VARIABLES = {"m": " aé\nb ", "d": {"k": "v", "n": [1, "é"]}, "p": "%s-{}", "t": "x%Y"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ '<' + m + '>' ~ d.k }}", "<« aé\nb »>«v»"),
        ("{{ ('<' + m + '>')[:3] }}{{ ('<' + m)[::-5] }}{{ ('<' + d.k)[0] }}", "<« a  »<"),
        ("{{ (d.k + '.') * 2 }}", "«v».«v»."),
        ("{{ (' <' + m)|trim }}", "<« aé\nb»"),
        ("{{ ('<' + m + '>').split('\\n')|join('|') }}", "<« aé»|«b »>"),
        ("{{ ('<' + m).rsplit()|last }}{{ ('<' + m).splitlines()[0] }}", "«b»<« aé»"),
        ("{{ m.partition('é')|join('|') }}", "« a»|«é»|«\nb »"),
        ("{{ m.replace('é', '<>') }}{{ 'x.y'|replace('.', d.k) }}", "« a»<>«\nb »x«v»y"),
        ("{{ d.k.join('xy') }}", "x«v»y"),
        ("{{ ('x' + m)|upper }}{{ (d.k + 'X')|capitalize }}", "X« AÉ\nB V»x"),
        ("{{ m|indent('>') }}", "« aé»\n>«b »"),
        ("{{ d|tojson }}", '{"«k»": "«v»", "«n»": [1, "«é»"]}'),
        ("{{ ('\\t' + m)|tojson(ensure_ascii=true) }}", '"\\t« a\\u00e9\\nb »"'),
        ("{{ d }}{{ [m]|string }}", "{'«k»': '«v»', '«n»': [1, '«é»']}['« aé\\nb »']"),
        ("{{ '<%2s>' % d.k }}{{ '<{:.>2}>'.format(d.k) }}", "< «v»><.«v»>"),
        ("{{ p % 'x' }} {{ p.format('x') }}", "x«-{}» «%s-»x"),
        ("{{ '<'|safe + d.k }}{{ (d.k + '<')|e }}", "<«vv»&lt;"),
        ("{{ strftime_now(t) }}", "«x2025»"),
        ("{% for c in '<' + d.k %}{{ c }}.{% endfor %}", "<.«v»."),
        ("{% for k, v in d|dictsort %}{{ k }}.{% endfor %}{{ dict(**d)|first }}", "«k».«n».«k»"),
        ("{{ {d.k: 1}|first }}{{ {'v': 'own'}[d.k] }}", "«v»own"),
        ("{% set x %}<{{ d.k }}>{% endset %}{{ x }}{% filter upper %}a{{ d.k }}{% endfilter %}", "<«v»>A«V»"),
        (
            "{% macro f(x) %}<{{ x }}{{ caller() }}>{% endmacro %}{% call f(d.k) %}.{{ d.k }}{% endcall %}",
            "<«v».«v»>",
        ),
        (
            "{% set ns = namespace(x='') %}{% for k in d %}{% set ns.x = ns.x + k + ',' %}"
            "{% endfor %}{{ ns.x }}",
            "«k»,«n»,",
        ),
    ],
)
def test_origin_survives(build, source, expected):
    (answer,) = render(build, [{"template": source, "variables": VARIABLES}])
    assert marked(answer) == expected
