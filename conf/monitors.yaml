# monitor apply conf/monitors.yaml
# Relative paths start at this file's folder. docs/configuration.md lists every key.
monitors:
  - endpoint_name: support-bot
    monitoring_config:
      source: ../logs/support/*.jsonl
      sample: 0.05
      metrics: [guideline_adherence, groundedness, safety, relevance_to_query]
      global_guidelines:
        english: [The response must be in English]
        no_promises: [The response must not promise a refund or a delivery date]
      judge:
        daily_budget_usd: 10  # Claude judges by default, and needs ANTHROPIC_API_KEY
      notify:
        - webhook: ${OPS_HOOK}  # read from the environment when it is used
      alerts:
        - name: slow
          sql: >
            select quantile_cont(execution_time_ms, 0.95) from evaluated_traces
            where timestamp between $now - interval 1 hour and $now
          op: ">"
          threshold: 3000

  # A CSV export with its own column names and local times, judged on this machine once an hour.
  - endpoint_name: docs-search
    monitoring_config:
      source:
        url: ../logs/search/
        columns: {request: Search text, response: Shown answer, timestamp: When}
        timezone: Europe/Oslo
      schedule: 0 * * * *
      sample: 1
      metrics: [relevance_to_query, chunk_relevance]
      judge:
        model: local
