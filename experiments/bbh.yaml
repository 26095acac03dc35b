name: bbh
description: Do a task's three published worked examples beat their answers alone, and a helper's rationales? On BIG-Bench Hard.
# For another of its tasks: --set data.source=bbh/navigate --set name=navigate
data: {source: bbh/sports_understanding}
helper: auto:HuggingFaceTB/SmolLM2-1.7B-Instruct
target: auto:HuggingFaceTB/SmolLM2-1.7B-Instruct
baseline: no-rationale
conditions:
  no-rationale: {examples: 3, rationale: none}
  asked:        {examples: 0, answer: last}
  worked:       {examples: 3, rationale: dataset}
  helper:       {examples: 3, rationale: helper, detail: detailed}
