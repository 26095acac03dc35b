# selfinstruct gist train gist      about 30 minutes on two cores
# selfinstruct run gist
# This model is at chance on SNLI, so the table shows only whether a stand-in keeps the response format.
name: gist
description: Can a few learned tokens stand in for the demonstrations? Needs `gist train` first.
task: nli
data: {demos: esnli:train, test: esnli:test, limit: 120}
target: {backend: transformers, model: HuggingFaceTB/SmolLM2-135M-Instruct, format: plain}
generation: {max_tokens: 48, stop: ["\n"]}
design: crossed    # a soft prompt is trained for one prefix
baseline: full
conditions:
  full:       {shots: 1, rationale: dataset}
  gist:       {shots: 1, rationale: dataset, compress: {method: gist, tokens: 8}}
  soft:       {shots: 1, rationale: dataset, compress: {method: soft, tokens: 8}}
  # Controls.
  no-prefix:  {shots: 1, rationale: dataset, compress: {method: cut, tokens: 0}}
  cut:        {shots: 1, rationale: dataset, compress: {method: cut, tokens: 8}}
  other-gist: {shots: 1, rationale: dataset, compress: {method: gist, tokens: 8, borrow: other}}
  other:      {shots: 1, rationale: none}
