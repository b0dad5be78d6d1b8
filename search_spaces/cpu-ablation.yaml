# cpu.yaml's model under ERM, adaptive lambda, fixed lambda 1, 5 and 10, p 1 and 2, and the two rivals.
#   raysearch search cpu-ablation --set data.manifest=MANIFEST --out RUN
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
  objective.mode: [fixed, adaptive, balanced, group_dro]
  objective.lambda: [0, 1, 5, 10]
  objective.power: [1, 2]

search:
  sampler: grid
  seeds: 3  # one seed cannot tell a setting's effect from the luck of its training
