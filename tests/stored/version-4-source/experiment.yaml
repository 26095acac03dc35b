name: stored
data: {source: data.csv, limit: 10}
helper: &scripted {backend: openai, model: scripted, base_url: "http://127.0.0.1:39053/v1"}
target: *scripted
design: {block: 4}
seeds: [0, 1]
conditions:
  none: {}
  wrong: {rationale: helper, corrupt: random-label}
  near: {examples: 2, choose: similar}
