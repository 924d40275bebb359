# A challenger is promoted when it beats production on this metric, allowing for every try.
metric: exact_match

# How `promptlab check` tests a change.
check:
  scorers: [exact_match, token_f1]
  tolerance: 0.02
  not_personal: [phishing@example.com]  # a made-up mailbox in the handbook
