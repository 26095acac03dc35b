# How the prefixes that train gist tokens vary. Each takes one instruction, one response layout and one set of names.
instructions:
  - "{{ self.task() }} {% if labels %}Call the classes {{ labels | join(', ') }}.{% endif %}"
  - "Below are some solved cases. Study them, and then answer the last one in just the same way.{% if labels %} The possible answers are {{ labels | join(', ') }}.{% endif %}"
  - "You are a careful reader. {{ self.task() }}{% if labels %} Reply with {{ labels | join(' or ') }}, as the examples do.{% endif %}"
  - "Continue the pattern, keeping to the style of the responses.{% if labels %} Each response names one of: {{ labels | join(', ') }}.{% endif %}"
responses:
  - "{% if rationale %}Because {{ rationale | clause }}, the{% else %}The{% endif %} answer is {{ label }}."
  - "The answer is {{ label }}{% if rationale %}, because {{ rationale | clause }}{% endif %}."
  - "{{ label }}{% if rationale %} ({{ rationale | clause }}){% endif %}"
  - "{% if rationale %}Note that {{ rationale | clause }}. {% endif %}Label: {{ label }}"
  - "I would say {{ label }}{% if rationale %}, since {{ rationale | clause }}{% endif %}."
  - "{% if rationale %}We see that {{ rationale | clause }}. {% endif %}Verdict = {{ label }};"
labels:
  - [yes, maybe, no]
  - [true, unknown, false]
  - [A, B, C, D, E, F, G, H]
  - ["1", "2", "3", "4", "5", "6", "7", "8"]
  - [green, yellow, red, blue, black, white, orange, purple]
