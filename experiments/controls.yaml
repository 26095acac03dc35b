# Rationales in demonstrations both show reasoning and lead the model to write some. These conditions separate
# the two effects.
name: controls
description: Is it showing rationales that helps, or asking for them?
task: nli
data: {demos: esnli:train, test: esnli:test, limit: 300}
target: auto:HuggingFaceTB/SmolLM2-1.7B-Instruct
baseline: neither
conditions:
  neither:      {shots: 1, rationale: none, answer: only}
  asked:        {shots: 1, rationale: none, answer: last}
  shown:        {shots: 1, rationale: dataset, answer: first}    # the label comes before any reasoning
  both:         {shots: 1, rationale: dataset, answer: last}
  mismatched:   {shots: 1, rationale: dataset, answer: last, corrupt: random-rationale, baseline: both}
  0-shot:       {shots: 0, answer: only}
  0-shot-asked: {shots: 0, answer: last, baseline: 0-shot}
contrasts: [[both, asked], [both, shown]]
