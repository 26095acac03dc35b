# Needs no key, no GPU and no data download. The model is a 3.4 GB download, and takes about 10 GB of memory.
name: quickstart
description: Do rationales help a small local model? On a model-written, model-labelled NLI sample.
task: nli
data: {demos: quickstart/pool.csv, test: quickstart/test.csv}
helper: auto:HuggingFaceTB/SmolLM2-1.7B-Instruct
target: auto:HuggingFaceTB/SmolLM2-1.7B-Instruct
generation: {max_tokens: 96}
baseline: no-rationale
conditions:
  no-rationale: {shots: 1, rationale: none}
  helper:       {shots: 1, rationale: helper}
  sample:       {shots: 1, rationale: dataset}
