# Needs no key, no GPU and no data download. The model is a 3.4 GB download, and runs in 8 bits within 4 GB of memory.
name: first-look
description: Do examples help a small local model, and do its own rationales? On a model-written, model-labelled NLI sample.
task: nli
data: {demos: first-look/pool.csv, test: first-look/test.csv, limit: 72}    # of 96, to take under five minutes on two cores
helper: {backend: transformers, model: HuggingFaceTB/SmolLM2-1.7B-Instruct, quantization: int8, device: cpu}
target: {backend: transformers, model: HuggingFaceTB/SmolLM2-1.7B-Instruct, quantization: int8, device: cpu}
generation: {max_tokens: 96}
baseline: no-rationale
conditions:
  zero-shot:    {shots: 0, rationale: none}
  no-rationale: {shots: 1, rationale: none}
  helper:       {shots: 1, rationale: helper}
