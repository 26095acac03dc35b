# The study's text-davinci-003 and GPT-4 are retired, so name both models:
#   selfinstruct run table4 --target openai:MODEL --helper openai:MODEL
# For the detailed rationales:  selfinstruct rationales table4 --sheet detailed-rationales.csv
# That sheet lists every demonstration that the run will show; --set design.pool=30 keeps it short.
# For the study's own design:  --set design=crossed
name: table4
description: "Whose rationales are best for a large API model? The study's table 4. Needs --target and --helper."
task: nli
data: {demos: snli-expert:train, test: esnli:test, limit: 512}
generation: {max_tokens: 256, temperature: 0, stop: []}    # the study used no stop string
scoring: last-word
baseline: no-rationale
conditions:
  zero-shot:       {shots: 0, rationale: none}
  no-rationale:    {shots: 1, rationale: none}
  person-short:    {shots: 1, rationale: {column: our_explanation}}
  helper-short:    {shots: 1, rationale: helper, detail: one-sentence}
  person-detailed: {shots: 1, rationale: {file: detailed-rationales.csv}, optional: true}
published: {zero-shot: 57.6, no-rationale: 67.5, person-short: 63.4, helper-short: 69.2, person-detailed: 64.8}
