# Learning curves for benchmarks/sampler.py: 100 random settings, each trained to its end.
#   raysearch search benchmarks/curves.yaml --set data.manifest=MANIFEST --out RUN
version: 1

model:
  lm_layers: 1  # a fraction of the arithmetic of two
  answer_loss: labels

train:
  epochs: 6
  patience: null
  weight_average: 1 epoch

space:
  train.learning_rate: {low: 2e-4, high: 2e-2, log: true}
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
  trials: 102  # with ERM and the paper's settings
  sampler: random
  gap: equal_opportunity
  early_stopping: false
  prune: false
