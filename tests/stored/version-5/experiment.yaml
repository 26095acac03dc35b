name: stored
data: {demos: pool.csv, test: test.csv}
helper: &scripted {backend: openai, model: scripted, base_url: "http://127.0.0.1:37663/v1", price: {input: 1, output: 4}}
target: *scripted
design: {block: 2, until: best}
conditions:
  none: {}
  helper: {rationale: helper}
  retrieved: {examples: 2, choose: similar, rationale: dataset}
