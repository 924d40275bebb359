name: ticket-router
release: "1.0.0"
prompt_file: prompt.md
model:
  provider: anthropic
  id: claude-haiku-5-5
  max_output_tokens: 1024
schemas:
  input: input.schema.json
  output: output.schema.json
evals:
  golden: evals/golden.v1.jsonl
  adversarial: evals/adversarial.v1.jsonl
compatibility:
  consumer_contract: ticket-routing-v1
