# For the study's own design:  --set design=crossed --set seeds=[0,1,2]
name: table3
description: "Do reminders of the task help? The study's table 3."
task: nli
data: {demos: esnli:train, test: esnli:test, limit: 500}
target: {backend: auto, model: NousResearch/Nous-Hermes-llama-2-7b, format: alpaca}
generation: {max_tokens: 256, temperature: 0, stop: []}    # the study used no stop string
scoring: last-word
baseline: 2-shot
conditions:
  2-shot:    {shots: 2, rationale: dataset}
  summarize: {shots: 2, rationale: dataset, reminder: summarize}
  reiterate: {shots: 2, rationale: dataset, reminder: reiterate}
  both:      {shots: 2, rationale: dataset, reminder: both}
published:
  2-shot:    {accuracy: 40.6, length: 339.9, unanswered: 40.3, items: 500}
  summarize: {accuracy: 44.2, length: 332.4, unanswered: 16.3, items: 500}
  # The study's table calls this row "reiterate", and its text says that it combines both reminders.
  both:      {accuracy: 46.3, length: 274.8, unanswered: 17.0, items: 500}
