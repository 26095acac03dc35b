# Written by selfinstruct with every save of this run. Edit a copy.
name: stored
data:
  demos: pool.csv
  test: test.csv
helper:
  backend: openai
  model: scripted
  base_url: http://127.0.0.1:41583/v1
target:
  backend: openai
  model: scripted
  base_url: http://127.0.0.1:41583/v1
design:
  block: 2
  until: best
measure: macro-f1
conditions:
  none: {}
  helper:
    rationale: helper
paths_from: ..
