format: 1
name: qa
experiment: qa-1
control: 1.0.0
challenger: 1.1.0
stages:
- 50%
- 100%
stage: 50%
status: running
history:
- at: '2027-01-05T18:02:04.282Z'
  by: test
  to: 50%
  reason: Started
