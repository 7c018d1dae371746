# monitor eval --config conf/eval.yaml
#
# As it stands, this evaluates the demo's app and needs no key. Relative paths start from this file's folder.

# A dataset's name, or a JSON, JSONL, CSV or Parquet file with id, question and, if you have one, the reference answer.
data: eval-questions.jsonl

# A function from question to answer. Without `app`, the answers in `data` are judged.
app: monitor.demo.versions:good
# Or a server that speaks OpenAI's Chat Completions:
# app: {url: "http://localhost:8000/v1", model: my-model, api_key: "${APP_KEY}"}

# The name to compare it by, as in `monitor compare current candidate`.
alias: current

# answer_accuracy and trajectory need a language model as the judge.
metrics: [response_groundedness, relevance_to_query, guideline_adherence]
global_guidelines:
  english: [The response must be in English]

judge:
  model: local  # or claude-haiku-5-5, with ANTHROPIC_API_KEY set
budget_usd: 5   # for this run's judge, apart from every monitor's budget

concurrency: 8  # calls to the app at once
timeout: 5m     # for one answer

# Gets workflow_output.json, and <metric>_output.json for each metric.
output_dir: eval-output
