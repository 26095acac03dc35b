# For the study's own design:  --set design=crossed --set seeds=[0,1,2]
name: table2
description: "Does a second shot help? The study's table 2."
task: nli
data: {demos: esnli:train, test: esnli:test, limit: 500}
target: {backend: auto, model: NousResearch/Nous-Hermes-llama-2-7b, format: alpaca}
generation: {max_tokens: 256, temperature: 0, stop: []}    # the study used no stop string
scoring: last-word
baseline: 2-shot
conditions:
  1-shot: {shots: 1, rationale: dataset}
  2-shot: {shots: 2, rationale: dataset}
published:
  1-shot: {accuracy: 40.3, length: 283.4, unanswered: 24.7, items: 500}
  2-shot: {accuracy: 40.6, length: 339.9, unanswered: 40.3, items: 500}
