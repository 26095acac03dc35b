# Written by selfinstruct with every save of this run. Edit a copy.
name: stored
data:
  source: data.csv
  limit: 6
target:
  backend: openai
  model: scripted
  base_url: http://127.0.0.1:38911/v1
search:
  sets: 3
  orders: 1
  requests: 30
conditions:
  none: {}
paths_from: ..
