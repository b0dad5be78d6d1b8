# The search that `raysearch demo` runs on its synthetic corpus.
version: 1

model:
  answer_loss: labels

train:
  epochs: 6
  schedule: linear  # at a constant rate, the gap jumps by more from epoch to epoch than the penalty gains

space:
  objective.mode: [adaptive, fixed]
  objective.power: [1, 2]
  objective.lambda: {low: 0.2, high: 1, log: true}
  objective.epsilon: {low: 0.01, high: 0.2, log: true}
  objective.lambda_max: {low: 0.2, high: 2, log: true}
  objective.step_size: {low: 0.3, high: 2, log: true}

search:
  trials: 6
  include:
    - objective: {mode: fixed, lambda: 0.2, power: 1}
    - objective: {mode: fixed, lambda: 0.45, power: 1}
