format: 1
version: 1.1.0
name: qa
status: staging
hash: bfb4b7bf312a35fa327b46ce082ee123493e767b31b38d850a3710b7c78b17a4
changelog: Ask nicely
rollback_to: 1.0.0
created_at: '2027-01-05'
author: test
model: anthropic:claude-haiku-5-5
template: good {q}
metrics:
  exact_match: 1.0
  latency_ms: 18.0684
  input_tokens: 10.0
  output_tokens: 5.0
  cost_usd: 3.5e-06
  failure_rate: 0.0
evidence:
- at: '2027-01-05T18:02:03.814Z'
  kind: offline
  outcome: promote
  metric: exact_match
  n: 24
  mean: 1.0
  baseline_mean: 0.5
  diff: 0.5
  low: 0.226555
  high: 0.696522
  p_adjusted: 0.000441109
  tries: 1
  gate:
    metric: exact_match
  baseline_version: 1.0.0
  baseline_hash: 1b780134119cbf20c065a2ca446e752d18bb567ad5cd4302caa27a085e54a865
  cases_hash: d7c2f9eba6f4ea98da8f1f6cf8ca9a59832e25ea8f807dbd855d7500c8494b2b
  cases_date: '2027-01-05'
  scorers:
    exact_match: efb6351c1071
  served_model: claude-haiku-5-5
  measured_at: '2027-01-05T18:01:58+00:00'
  run_id: e337ebded3284bd59fc342549f605550
  hash: bfb4b7bf312a35fa327b46ce082ee123493e767b31b38d850a3710b7c78b17a4
history:
- at: '2027-01-05T18:02:03.814Z'
  by: test
  to: review
  action: export
- at: '2027-01-05T18:02:04.090Z'
  by: test
  from: review
  to: staging
  action: promote
  reason: Rollout
