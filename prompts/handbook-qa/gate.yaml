# A challenger is promoted when it beats production on this metric, allowing for every try.
metric: exact_match

# How `promptlab check` tests a change.
check:
  scorers: [exact_match, token_f1]
  tolerance: 0.02
  not_personal: [phishing@example.com]  # a made-up mailbox in the handbook

# When `promptlab watch` stops a rollout. Log each of these, or remove its line: a rule whose
# metric is absent holds the rollout.
rollback_rules:
  schema_failure: over 0.1%
  human_override: up 3 points
  p95_latency_ms: up 30%
  cost_usd: up 20%
  forbidden_tool: any
