# A helper that is told the answer can argue backwards from it; a helper that must find the answer cannot.
# `asked` merely asks for reasoning. The other two controls keep a rationale's words and spoil its reasoning.
name: sources
description: Whose rationales are best, and is it their reasoning that helps? On GSM8K.
task: math
data: {demos: gsm8k:train, test: gsm8k:test, limit: 600}
helper: auto:HuggingFaceTB/SmolLM2-1.7B-Instruct
target: auto:HuggingFaceTB/SmolLM2-1.7B-Instruct
design: {until: settled, pool: 100}
margin: 8
baseline: no-rationale
conditions:
  no-rationale: {shots: 4, rationale: none}
  asked:        {examples: 0, answer: last}
  worked:       {shots: 4, rationale: dataset}
  told:         {shots: 4, rationale: helper, detail: detailed}
  solved:       {shots: 4, rationale: helper, detail: detailed, helper_sees: question}
  scrambled:    {shots: 4, rationale: dataset, corrupt: scrambled, baseline: worked}
  truncated:    {shots: 4, rationale: dataset, corrupt: truncated, baseline: worked}
contrasts: [[solved, told]]
