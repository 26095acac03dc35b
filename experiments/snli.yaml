# For `selfinstruct search snli`.
name: snli
description: Can a search find a better prompt than one drawn demonstration of each class? Run it with `selfinstruct search`.
task: nli
data: {demos: esnli:train, dev: esnli:validation, test: esnli:test, limit: 500}
helper: auto:HuggingFaceTB/SmolLM2-1.7B-Instruct
target: auto:HuggingFaceTB/SmolLM2-1.7B-Instruct
design: blocks
conditions:
  plain: {shots: 1}
