# For the study's own design:  --set design=crossed --set seeds=[0,1,2]
name: table5
description: "Must rationales and labels be right? The study's table 5."
task: nli
data: {demos: esnli:train, test: esnli:test, limit: 500}
target: {backend: auto, model: NousResearch/Nous-Hermes-llama-2-7b, format: alpaca}
generation: {max_tokens: 256, temperature: 0, stop: []}    # the study used no stop string
scoring: last-word
baseline: 2-shot
conditions:
  2-shot:       {shots: 2, rationale: dataset}
  dummy:        {shots: 2, rationale: dummy}
  random-label: {shots: 2, rationale: dataset, corrupt: random-label}
  random-both:  {shots: 2, rationale: dataset, corrupt: random-rationale-and-label}
published:
  2-shot:       {accuracy: 40.6, length: 339.9, unanswered: 40.3, items: 500}
  dummy:        {accuracy: 42.2, length: 191.9, unanswered: 1.3, items: 500}
  random-label: {accuracy: 40.0, length: 285.9, unanswered: 49.7, items: 500}
  random-both:  {accuracy: 29.9, length: 360.6, unanswered: 70.7, items: 500}
