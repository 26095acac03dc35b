# The study's helper, GPT-4, is retired, so name one:  selfinstruct run table1 --helper openai:MODEL
# The study's human-written rationales are unpublished. The short ones here are by the experts of Wiegreffe et al. 2022.
# To write the detailed ones:  selfinstruct rationales table1 --sheet detailed-rationales.csv
# That sheet lists every demonstration that the run will show; --set design.pool=30 keeps it short.
# For the study's own design:  --set design=crossed
name: table1
description: "Whose rationales are best? The study's table 1. Needs --helper."
task: nli
data: {demos: snli-expert:train, test: esnli:test, limit: 512}
target: {backend: auto, model: NousResearch/Nous-Hermes-llama-2-7b, format: alpaca}
generation: {max_tokens: 256, temperature: 0, stop: []}    # the study used no stop string
scoring: last-word
baseline: no-rationale
conditions:
  zero-shot:       {shots: 0, rationale: none}
  no-rationale:    {shots: 1, rationale: none}
  e-snli:          {shots: 1, rationale: dataset}
  person-short:    {shots: 1, rationale: {column: our_explanation}}
  helper-short:    {shots: 1, rationale: helper, detail: one-sentence}
  person-detailed: {shots: 1, rationale: {file: detailed-rationales.csv}, optional: true}
  helper-detailed: {shots: 1, rationale: helper, detail: detailed}
published:
  zero-shot: 40.30    # the study's text says 44.27
  no-rationale: 46.48
  e-snli: 40.62
  person-short: 50.69
  helper-short: 56.41
  person-detailed: 26.63
  helper-detailed: 47.73
