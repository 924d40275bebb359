version: "1.0.0"
status: production
model: claude-haiku-5-5
template: "plain {q}"
