# The paper's ablation as a grid: ERM, fixed lambda 1, 5 and 10, and adaptive; p 1 and 2; both modalities.
#   raysearch search ablation --set data.manifest=meld-st.csv --out RUN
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

space:
  model.modality: [multimodal, unimodal]
  objective.mode: [fixed, adaptive]
  objective.lambda: [0, 1, 5, 10]
  objective.power: [1, 2]

search:
  sampler: grid
  seeds: 3  # one seed cannot tell a setting's effect from the luck of its training

resources:
  workers_per_trial: 1
  zero_stage: 2
