# A challenger must beat production on the share of fields that it gets right.
metric: field_match
min_cases: 50
floors:
  field_match: 0.8
  json_schema: 0.99
guardrails:
- {metric: cost_usd, max_ratio: 1.5}

stages:
  production: {after: staging, max_age_days: 30}

# How `promptlab check` tests a change.
check:
  scorers: [field_match, json_schema]
  tolerance: {field_match: 0.02, json_schema: 0}
  fallback_models: [claude-sonnet-5-6]
  budget_usd: 5
