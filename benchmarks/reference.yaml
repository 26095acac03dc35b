# The reference runs, in their order. Each is a shipped experiment with these overrides.
models:
  - &small
    backend: transformers
    model: HuggingFaceTB/SmolLM2-1.7B-Instruct
    quantization: int8
    device: cpu
    batch_size: 96  # lifts the limit on memory for keys and values, and changes no response
  - &base {<<: *small, model: HuggingFaceTB/SmolLM2-1.7B, format: alpaca}
  - &large {<<: *small, model: HuggingFaceTB/SmolLM3-3B, chat_template_kwargs: {enable_thinking: false}}

# Runs with one pool and one design get the same draws, so a condition that they share is answered once.
snli: &snli
  target: *small
  helper: *large
  data.demos: snli-expert:train
  data.limit: 4000
  design: {block: 18, until: settled}
# The study's own setting: a base model that runs on, with no stop string.
study: &study
  target: *base
  data.limit: 300
  design: {block: 18}

runs:
  table1:
    experiment: table1
    set:
      <<: *snli
      design: {block: 18, until: best}
      contrasts: [[helper-short, person-short], [helper-short, e-snli], [helper-detailed, helper-short]]
  gsm8k:
    experiment: gsm8k
    set:
      target: *small
      helper: {<<: *large, generation: {max_tokens: 400}}  # with more room, a longer rationale nearly always loops
      data.limit: 1319
      design: {block: 12, until: best}
      margin: 10
      generation: {max_tokens: 2048}  # at once, since a further try writes the response again from its start
      conditions:
        no-rationale: {shots: 4, rationale: none}
        asked:        {examples: 0, answer: last}
        worked:       {shots: 4, rationale: dataset}
        told:         {shots: 4, rationale: helper, detail: detailed}
        solved:       {shots: 4, rationale: helper, detail: detailed, helper_sees: question}
  table2-base: {experiment: table2, set: *study}
  table3-base: {experiment: table3, set: *study}
  table5-base: {experiment: table5, set: *study}
  table5: {experiment: table5, set: *snli}
  banking77:
    experiment:
      name: banking77
      description: With 77 classes, do retrieved demonstrations beat drawn ones, and at what cost?
      data: {demos: banking77:train, test: banking77:test, limit: 80}
      target: *small
      generation: {max_tokens: 24}
      baseline: drawn
      conditions:
        drawn:     {examples: 8, answer: only}
        retrieved: {examples: 8, answer: only, choose: similar}
  search:  # with the default settings
    experiment: snli
    set: {target: *small, helper: *small, search: {}}
  search-banking77:
    experiment:
      name: search-banking77
      description: With 77 classes, can a search find a better prompt than eight drawn demonstrations?
      data: {demos: banking77:train, test: banking77:test, limit: 120}
      target: *small
      helper: *small
      generation: {max_tokens: 24}
      conditions:
        drawn: {examples: 8, answer: only}
    set: {search: {}}
  search-svamp:
    experiment:
      name: search-svamp
      description: On short word problems, can a search find a better prompt than four drawn demonstrations?
      data: {source: svamp, limit: 120}
      target: *small
      helper: *small
      conditions:
        drawn: {examples: 4}
    set: {search: {}}
  table4:  # its verdict is the interaction: whether detail costs one target more than the other
    experiment: table4
    set:
      <<: *snli
      target: [*small, *large]
      data.limit: 1000
      design: {block: 18}
      published: {}
      baseline: helper-short
      conditions:
        helper-short:    {shots: 1, rationale: helper, detail: one-sentence}
        helper-detailed: {shots: 1, rationale: helper, detail: detailed}
