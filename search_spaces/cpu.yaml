# A search that suits any manifest on a laptop:
#   raysearch search cpu --set data.manifest=MANIFEST --out RUN
version: 1

model:
  backbone: composed
  encoder: openai/whisper-tiny
  lm: HuggingFaceTB/SmolLM2-135M-Instruct
  lm_layers: 2
  answer_loss: labels
  linear_head: reference  # the paper's method trains from the start

train:
  epochs: 6
  batch_size: 64
  learning_rate: 2e-3

space:
  objective.mode: [adaptive, fixed]
  objective.power: [1, 2]
  objective.lambda: {low: 0.03, high: 3, log: true}
  objective.epsilon: {low: 0.01, high: 0.5, log: true}
  objective.lambda_max: {low: 0.1, high: 10, log: true}
  objective.step_size: {low: 0.05, high: 2, log: true}

search:
  trials: 12
