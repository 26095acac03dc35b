import pytest

from selfinstruct import Example
from selfinstruct.prompting.template import PromptTemplate
from tests.support import task, under_a_cap

GREEDY = [
    "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    "{% for a in range(99999) %}{% for b in range(99999) %}x{% endfor %}{% endfor %}",
    "{{ premise * 1000 * 1000 * 1000 }}",
    "{{ 'ab' * 1000 * 1000 * 1000 }}",
    "{% set s = premise * 1000 %}{% for a in s %}{% for b in s if false %}{% endfor %}{% endfor %}",
    "{% set n = namespace(s=premise) %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
    "{% set s = premise * 1000 * 100 %}{% for a in range(9999) %}{{ s }}{% endfor %}",
    "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(60) }}",
    "{{ premise | center(9000000000) }}",
    '{{ "%2000000000s" | format(premise) }}',
    '{{ "%2000000000s" % premise }}',
    '{{ "%.2000000000f" % 1.5 }}',
    '{{ "{:>2000000000}".format(premise) }}',
    '{{ "{:{}}".format(premise, "2000000000") }}',
    '{{ ["%2000000000s"] | map("format", premise) | list }}',
    "{% set s = premise * 1000 * 10 %}{{ s | replace(' ', s) }}",
    "{% set s = premise * 1000 * 10 %}{{ s.join(s) }}",
    "{% set s = premise * 1000 * 10 %}{{ s | map('upper') | join(s) }}",
    "{{ ('\\n' * 1000) | indent(9000000, blank=true) }}",
    "{{ ('\\t' * 1000).expandtabs(9000000) }}",
    "{{ range(9999) | map('string') | map('center', 9000000) | list }}",
    "{% set n = namespace(s=premise) %}{% for a in range(99) %}{% set n.s = [n.s, n.s] %}{% endfor %}{{ n.s }}",
    "{% set s = premise * 1000 * 900 %}{% for a in range(30000) %}{% set t = s | upper %}{% endfor %}",
]
RENDER = """
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.prompting.template import PromptTemplate
from selfinstruct.tasks import make_task

template = PromptTemplate(make_task(TaskSpec(kind="nli")), case)
template.render("item", selfinstruct.Example("", {"premise": "A dog runs."}, ""))
"""


def test_a_template_cannot_use_up_time_or_memory():
    refusals = dict(zip(GREEDY, under_a_cap(RENDER, *GREEDY), strict=True))
    assert {template: said for template, said in refusals.items() if "a template may not" not in said} == {}


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{% for n, t in inputs.items() %}{{ loop.index }}/{{ loop.length }} {{ t | upper }};{% endfor %}", "1/1 AB;"),
        ("{{ '-' * 3 ~ premise[:1] + 'c' }}", "---ac"),
        ("{% filter upper | trim %} {{ premise }}{% endfilter %}", "AB"),
        ("{% macro m() %}[{{ caller() }}]{% endmacro %}{% call m() %}{{ premise }}{% endcall %}", "[ab]"),
        ("{% set x | upper %}{{ premise }}{% endset %}{{ x if nothing is not defined and x }}", "AB"),
        ("{% block item %}{{ super() | trim }}!{% endblock %}", "Premise: ab!"),
        ("{{ '%-4s|' % premise }}{{ '%d%%' | format(7 % 4) }}{{ '{:>3}'.format(premise) }}", "ab  |3% ab"),
        (
            "{{ premise | map('upper') | join('-') | replace('-', '+') }} {{ ','.join(premise | map('upper')) }}",
            "A+B A,B",
        ),
        ("{% for a, b in [(1, 2)] %}{{ {'a': a, 'b': b} | tojson }}{% endfor %}", '{"a": 1, "b": 2}'),
        ("{{ nothing | default('none') }} {{ options | length }}", "none 0"),
    ],
)
def test_ordinary_templates_are_not_disturbed(template, text):
    assert PromptTemplate(task("nli"), template).render("item", Example("", {"premise": "ab"}, "")) == text
