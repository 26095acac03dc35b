# For `selfinstruct search snli`: about 45 minutes and 10 GB on two cores.
name: snli
description: Can a search over the helper's rationales beat its first try? Run it with `selfinstruct search`.
task: nli
data: {demos: snli-expert:train, dev: esnli:validation, test: esnli:test, limit: 120}
helper: auto:HuggingFaceTB/SmolLM2-1.7B-Instruct
target: auto:HuggingFaceTB/SmolLM2-1.7B-Instruct
generation: {max_tokens: 256, stop: []}
conditions:
  helper: {shots: 1, rationale: helper}
search: {candidates: 3, sets: 2, orders: 2, requests: 640}
