# The reference runs. Each is a shipped experiment with these overrides, fixed before any of its responses was seen.
models:
  - &small
    backend: transformers
    model: HuggingFaceTB/SmolLM2-1.7B-Instruct
    quantization: int8
    device: cpu
    batch_size: 96
  - &large
    backend: transformers
    model: HuggingFaceTB/SmolLM3-3B
    quantization: int8
    device: cpu
    batch_size: 96
    chat_template_kwargs: {enable_thinking: false}

# One pool and one design give all the tables the same draws, so that a condition which they share is answered once.
snli: &snli
  target: *small
  helper: *large
  data.demos: snli-expert:train
  data.limit: 2000
  seeds: [0]
  design: {block: 18, until: settled}
  margin: 5

runs:
  table1:
    experiment: table1
    set:
      <<: *snli
      contrasts: [[helper-short, person-short], [helper-short, e-snli], [helper-detailed, helper-short]]
  table2: {experiment: table2, set: *snli}
  table3: {experiment: table3, set: *snli}
  table5: {experiment: table5, set: *snli}
  gsm8k:
    experiment: gsm8k
    set:
      target: *small
      helper: *large
      data.limit: 120
      seeds: [0]
      design: {block: 12, pool: 24}
      margin: 5
      conditions:
        no-rationale: {shots: 4, rationale: none}
        worked:       {shots: 4, rationale: dataset}
        told:         {shots: 4, rationale: helper, detail: detailed}
        solved:       {shots: 4, rationale: helper, detail: detailed, helper_sees: question}
      contrasts: [[solved, told], [solved, worked]]
  search:
    experiment: snli
    set:
      <<: *snli
      search: {candidates: 2, sets: 8, orders: 1, requests: 900}
  search-forms:  # on the development split: which form of prompt is worth searching?
    experiment: snli
    set:
      <<: *snli
      data.test: esnli:validation
      data.limit: 180
      design: {block: 18}
      conditions:
        no-rationale: {shots: 1, rationale: none}
        before:       {shots: 1, rationale: helper}
        after:        {shots: 1, rationale: helper, answer: first, generation: {max_tokens: 8}}
        after-2-shot: {shots: 2, rationale: helper, answer: first, generation: {max_tokens: 8}}
        after-3-shot: {shots: 3, rationale: helper, answer: first, generation: {max_tokens: 8}}
  search-after:  # the second method, chosen from search-forms
    experiment: snli
    set:
      <<: *snli
      conditions:
        plain:  {shots: 1, rationale: none}
        helper: {shots: 1, rationale: helper, answer: first, generation: {max_tokens: 8}}
      search: {candidates: 1, sets: 32, orders: 1, requests: 2400}
  table4:
    experiment: table4
    set:
      <<: *snli
      target: *large
      data.limit: 1000
      conditions.helper-detailed: {shots: 1, rationale: helper, detail: detailed, baseline: helper-short}
  banking77:
    experiment:
      name: banking77
      description: With 77 classes, do retrieved demonstrations beat drawn ones, and at what cost?
      data: {demos: banking77:train, test: banking77:test, limit: 80}
      target: *small
      generation: {max_tokens: 24}
      design: blocks
      margin: 5
      baseline: drawn
      conditions:
        drawn:     {examples: 8, answer: only}
        retrieved: {examples: 8, answer: only, choose: similar}
