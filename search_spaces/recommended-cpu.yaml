# The search to start with, for any manifest on a laptop. See docs/reference/method.md.
#   raysearch search recommended-cpu --set data.manifest=MANIFEST --out RUN
version: 1

model:
  backbone: composed
  encoder: openai/whisper-base  # whisper-tiny encodes 2.5 times as fast, for about 2 points of W-F1
  encoder_layers: all  # the linear head hears them side by side
  linear_head: start
  lm: HuggingFaceTB/SmolLM2-135M-Instruct
  lm_layers: 1  # as accurate on dev as two, in a third of the time

train:
  epochs: 3
  batch_size: 64
  learning_rate: 1e-3
  weight_average: 1 epoch  # for every trial, ERM included

space:
  objective.mode: [adaptive, fixed, balanced]
  objective.logit_adjustment: {low: 0.5, high: 2}
  objective.reweigh: [false, true]
  objective.target_shares: [fullest, pooled]
  objective.power: [1, 2]
  objective.lambda: {low: 0.03, high: 0.5, log: true}
  objective.epsilon: {low: 0.01, high: 0.5, log: true}
  objective.lambda_max: {low: 0.05, high: 1, log: true}
  objective.step_size: {low: 0.05, high: 2, log: true}

search:
  trials: 10
  gap: mean_recall_gap  # in AVG gap, opposite errors cancel
  class_mix: equal  # or a group whose clips are mostly of easy emotions would seem well served
  select: no_cost
  include:  # one good start for each kind of skew, before the sampler's own
    - objective: {mode: fixed, lambda: 0, logit_adjustment: 1, target_shares: fullest}
    - objective: {mode: fixed, lambda: 0, logit_adjustment: 1.5}
    - objective: {mode: fixed, lambda: 0.3, power: 1, logit_adjustment: 1, target_shares: fullest}
    - objective: {mode: balanced, logit_adjustment: 1, target_shares: fullest}
