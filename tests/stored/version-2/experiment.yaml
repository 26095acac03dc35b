name: stored
data: {demos: pool.csv, test: test.csv}
helper: &scripted {backend: openai, model: scripted, base_url: "http://127.0.0.1:35183/v1"}
target: *scripted
conditions:
  none: {}
  vote: {rationale: helper, samples: 2}
