version: "1.0.0"
name: handbook-qa
status: production
model: local:google/flan-t5-small
parameters: {max_tokens: 16}
changelog: First release, with no instruction and no retrieval
created_at: "2027-01-04"
template: |-
  {context}
  {question}
