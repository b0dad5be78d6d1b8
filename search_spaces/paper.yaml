# The set-up of ERM-MinMaxGAP (arXiv 2603.21050), with the objective's settings searched. See docs/reference/paper.md.
#   raysearch search paper --set data.manifest=meld-st.csv --out RUN
version: 1

model:
  backbone: qwen2-audio
  name: Qwen/Qwen2-Audio-7B-Instruct
  modality: multimodal
  dtype: bfloat16
  lora: {r: 16, alpha: 32, dropout: 0.05}

train:
  epochs: 20
  batch_size: 64
  learning_rate: 5e-5
  weight_decay: 0.01
  patience: 5

# At MELD's size noise alone gives a dev loss gap near 0.085, so epsilon acts only above that, and lambda
# climbs by about a tenth of the step size per epoch, so lambda_max acts only well below 10.
space:
  objective.mode: [adaptive, fixed]
  objective.power: [1, 2]
  objective.lambda: {low: 0.03, high: 5, log: true}
  objective.epsilon: {low: 0.01, high: 0.3, log: true}
  objective.lambda_max: {low: 0.1, high: 10, log: true}
  objective.step_size: {low: 0.1, high: 10, log: true}

search:
  trials: 24

resources:
  workers_per_trial: 1
  zero_stage: 2
