description: Do a small model's own rationales help it with word problems? On a model-written, model-labelled sample.
task: math
data: {demos: word-problems/pool.csv, test: word-problems/test.csv}
helper: {backend: transformers, model: HuggingFaceTB/SmolLM2-1.7B-Instruct, quantization: auto}
target: {backend: transformers, model: HuggingFaceTB/SmolLM2-1.7B-Instruct, quantization: auto}
design: {block: 4}
baseline: no-rationale
conditions:
  no-rationale: {shots: 2, rationale: none}
  helper:       {shots: 2, rationale: helper, detail: detailed}
