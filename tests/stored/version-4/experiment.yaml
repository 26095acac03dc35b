name: stored
data: {demos: pool.csv, test: test.csv}
helper: &scripted {backend: openai, model: scripted, base_url: "http://127.0.0.1:41583/v1"}
target: *scripted
design: {block: 2, until: best}
measure: macro-f1
conditions:
  none: {}
  helper: {rationale: helper}
