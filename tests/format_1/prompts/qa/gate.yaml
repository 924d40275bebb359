format: 1
metric: exact_match
rollout: {stages: [50, 100]}
rollback_rules: {error: over 1%}
