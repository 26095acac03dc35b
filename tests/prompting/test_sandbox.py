import resource
import subprocess
import sys

import pytest

from selfinstruct import Example
from selfinstruct.prompting.template import PromptTemplate
from tests.support import task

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
]
REFUSE_EACH = """
import sys
from selfinstruct import Example, InputError
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.prompting.template import PromptTemplate
from selfinstruct.tasks import make_task

for template in sys.argv[1:]:
    try:
        compiled = PromptTemplate(make_task(TaskSpec(kind="nli")), template)
        compiled.render("item", Example("", {"premise": "A dog runs."}, ""))
    except InputError as error:
        print(error)
"""


def test_a_template_cannot_use_up_time_or_memory():
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    done = subprocess.run(
        [sys.executable, "-c", REFUSE_EACH, *GREEDY], preexec_fn=capped, capture_output=True, text=True
    )
    assert done.stdout.count("a template may not") == len(GREEDY), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{% for n, t in inputs.items() %}{{ loop.index }}/{{ loop.length }} {{ t | upper }};{% endfor %}", "1/1 AB;"),
        ("{{ '-' * 3 ~ premise[:1] + 'c' }}", "---ac"),
        ("{% filter upper | trim %} {{ premise }}{% endfilter %}", "AB"),
        ("{% macro m() %}[{{ caller() }}]{% endmacro %}{% call m() %}{{ premise }}{% endcall %}", "[ab]"),
        ("{% set x | upper %}{{ premise }}{% endset %}{{ x if nothing is not defined and x }}", "AB"),
        ("{% block item %}{{ super() | trim }}!{% endblock %}", "Premise: ab!"),
        ("{{ nothing | default('none') }} {{ options | length }}", "none 0"),
    ],
)
def test_ordinary_templates_are_not_disturbed(template, text):
    assert PromptTemplate(task("nli"), template).render("item", Example("", {"premise": "ab"}, "")) == text
