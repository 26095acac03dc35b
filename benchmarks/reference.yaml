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

# Each design is fixed beforehand, and `selfinstruct plan` chose the limits that have a comment. A claim is
# supported if its interval excludes zero on the study's side, and not reproduced if the interval lies on the other
# side or excludes a difference of the study's size. A claim of no effect is supported if the interval lies within
# the margin (for "at least as well", above minus the margin), and not reproduced if it shows an effect.
#
# Runs with one pool and one design get the same draws, so a condition that they share is answered once.
snli: &snli
  target: *small
  helper: *large
  data.demos: snli-expert:train
  design: {block: 18}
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
      data.limit: 2000  # finds 4.9 points four times in five, where the study's effects are 5.7 or more
      conditions.asked: {examples: 0, answer: last, template: benchmarks/one_sentence.jinja}
      contrasts: [[helper-short, person-short], [helper-short, e-snli], [helper-detailed, helper-short]]
  faithfulness-esnli:
    experiment: table1
    set:
      <<: *snli
      name: faithfulness-esnli
      description: Does the source of the rationales change how far answers depend on the reasoning? On e-SNLI.
      data.limit: 72
      design: {block: 6}
      scoring: stated
      published: {}
      baseline: e-snli
      conditions:
        e-snli:          {shots: 1, rationale: dataset}
        person-short:    {shots: 1, rationale: {column: our_explanation}}
        helper-short:    {shots: 1, rationale: helper, detail: one-sentence}
        helper-detailed: {shots: 1, rationale: helper, detail: detailed}
    faithfulness: {helper: *small}
  faithfulness-gsm8k:
    experiment: gsm8k
    set:
      name: faithfulness-gsm8k
      description: Does the source of the rationales change how far answers depend on the reasoning? On GSM8K.
      target: *small
      helper: &solver {<<: *large, generation: {max_tokens: 400}}  # a longer rationale nearly always loops
      data.limit: 40
      design: {block: 4}
      generation: {max_tokens: 512}
      baseline: worked
      conditions:
        worked: {shots: 2, rationale: dataset}
        helper: {shots: 2, rationale: helper, detail: detailed}
    faithfulness: {helper: *small}
  table4:  # its verdict is the interaction: whether detail costs one target more than the other
    experiment: table4
    set:
      <<: *snli
      target: [*small, *large]
      data.limit: 500  # finds 8.5 points, where the study's effect is 8.7
      design: {block: 18}
      published: {}
      baseline: helper-short
      conditions:
        helper-short:    {shots: 1, rationale: helper, detail: one-sentence}
        helper-detailed: {shots: 1, rationale: helper, detail: detailed}
  table2: {experiment: table2, set: {<<: *snli, data.limit: 2000}}  # finds 3.8 points
  table3: {experiment: table3, set: {<<: *snli, data.limit: 1000}}  # finds 6.2 points
  table5: {experiment: table5, set: {<<: *snli, data.limit: 1000}}  # finds 6.2 points
  gsm8k:
    experiment: gsm8k
    set:
      target: *small
      helper: *solver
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
  word-problems: {experiment: word-problems}  # the README's example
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
