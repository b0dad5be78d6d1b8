# The space and the training of benchmarks/curves.py.
version: 1

model:
  lm_layers: 1
  answer_loss: labels

train:
  epochs: 6
  learning_rate: 3e-3
  patience: null
  weight_average: 1 epoch

space:
  train.learning_rate: {low: 3e-4, high: 3e-2, log: true}
  objective.mode: [adaptive, fixed, balanced]
  objective.logit_adjustment: {low: 0, high: 2}
  objective.reweigh: [false, true]
  objective.target_shares: [fullest, pooled]
  objective.power: [1, 2]
  objective.lambda: {low: 0.03, high: 3, log: true}
  objective.epsilon: {low: 0.01, high: 0.5, log: true}
  objective.lambda_max: {low: 0.1, high: 10, log: true}
  objective.step_size: {low: 0.05, high: 2, log: true}

search:
  gap: equal_opportunity
