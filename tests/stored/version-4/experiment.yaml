name: stored
data: {demos: pool.csv, test: test.csv}
helper: &scripted {backend: openai, model: scripted, base_url: "http://127.0.0.1:41627/v1"}
target: *scripted
design: {block: 2, until: settled}
conditions:
  none: {}
  helper: {rationale: helper}
