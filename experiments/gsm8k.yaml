# `asked` shows no demonstrations, and only asks for reasoning.
# Since `max_tokens` is not set, a response that is cut off is retried with a higher token limit.
name: gsm8k
description: Do rationales matter more where a task takes several steps? On GSM8K.
task: math
data: {demos: gsm8k:train, test: gsm8k:test, limit: 300}
helper: auto:HuggingFaceTB/SmolLM2-1.7B-Instruct
target: auto:HuggingFaceTB/SmolLM2-1.7B-Instruct
baseline: no-rationale
conditions:
  no-rationale: {shots: 4, rationale: none}
  asked:        {examples: 0, answer: last}
  worked:       {shots: 4, rationale: dataset}
  helper:       {shots: 4, rationale: helper, detail: detailed}
  wrong-labels: {shots: 4, rationale: dataset, corrupt: random-label, baseline: worked}
