# Needs no key, no GPU and no data download. The model is a 3.4 GB download. On a CPU it runs in 8 bits, within 4 GB.
name: first-look
description: Do a small model's own rationales help it with natural language inference? On a model-written, model-labelled sample.
task: nli
data: {demos: first-look/pool.csv, test: first-look/test.csv, limit: 64}    # of 96, to keep it short
helper: {backend: transformers, model: HuggingFaceTB/SmolLM2-1.7B-Instruct, quantization: auto}
target: {backend: transformers, model: HuggingFaceTB/SmolLM2-1.7B-Instruct, quantization: auto}
generation: {max_tokens: 96}
baseline: no-rationale
conditions:
  no-rationale: {shots: 1, rationale: none}
  helper:       {shots: 1, rationale: helper}
