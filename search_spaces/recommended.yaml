# The search for a published speech-LLM: Qwen2-Audio, with the paper's training. It has not been run with the real weights.
#   raysearch search recommended --set data.manifest=MANIFEST --out RUN
version: 1

model:
  backbone: qwen2-audio
  name: Qwen/Qwen2-Audio-7B-Instruct
  modality: unimodal  # multimodal also reads the manifest's transcripts
  dtype: bfloat16
  lora: {r: 16, alpha: 32, dropout: 0.05}

train:
  epochs: 20
  batch_size: 64
  learning_rate: 5e-5
  weight_decay: 0.01
  patience: 5
  weight_average: 1 epoch
  copies: 1  # of each clip, as if from a real call. Probes and ERM learn from them too

# One trunk is trained with these corrections for 13 epochs, and every setting goes on from it for the last 7.
# ERM and the paper's settings are trained whole, without them. Searching a correction would cost a trunk for each value.
objective:
  logit_adjustment: 1
  target_shares: fullest
  branch_at: 0.67

space:
  objective.mode: [adaptive, fixed]
  objective.power: [1, 2]
  objective.lambda: {low: 0.03, high: 3, log: true}
  objective.epsilon: {low: 0.01, high: 0.5, log: true}
  objective.lambda_max: {low: 0.05, high: 5, log: true}
  objective.step_size: {low: 0.1, high: 10, log: true}

search:
  trials: 24
  gap: mean_recall_gap  # in AVG gap, opposite errors cancel
  class_mix: equal  # or a group whose clips are mostly of easy emotions would seem well served
  select: no_cost
  include:  # before the sampler's own
    - objective: {mode: fixed, lambda: 0}  # the trunk, trained to the end
    - objective: {mode: fixed, lambda: 0.3, power: 1}
    - objective: {mode: balanced}  # for a group that is merely small

resources:
  workers_per_trial: 1
  zero_stage: 2
