# The search to start with, for any manifest on a laptop. See docs/reference/method.md.
#   raysearch search recommended-cpu --set data.manifest=MANIFEST --out RUN
version: 1

model:
  backbone: composed
  encoder: openai/whisper-base  # whisper-tiny encodes 2.5 times as fast, for about 2 points of W-F1
  encoder_layers: all  # a probe hears them side by side
  linear_head: start
  lm: HuggingFaceTB/SmolLM2-135M-Instruct
  lm_layers: 1  # as accurate on dev as two, in a third of the time. Trials that read words get more

train:
  epochs: 3
  batch_size: 64
  learning_rate: 1e-3
  weight_average: 1 epoch  # for every trial, ERM included
  copies: 1  # of each clip, as if from a real call. Probes and ERM learn from them too

# The first stage. ERM and the corrected probe are fitted under each of the 24 tunings, and Optuna draws the rest.
probes:
  trials: 210
  modalities: [speech, words, both]  # words are tried where the manifest has transcripts that are no script
  space:
    model.probe.layers: [all, upper, lower]
    model.probe.pooling: [mean_deviation, mean]
    model.probe.decay: [0.4, 0.2, 0.1, 0.05]
    objective.mode: [fixed, adaptive, balanced]
    objective.logit_adjustment: {low: 0, high: 2}
    objective.reweigh: [false, true]
    objective.target_shares: [fullest, pooled]
    objective.gap_within: [language, class]
    objective.power: [1, 2]
    objective.lambda: {low: 0.01, high: 1, log: true}
    objective.epsilon: {low: 0.01, high: 0.5, log: true}
    objective.lambda_max: {low: 0.05, high: 2, log: true}
    objective.step_size: {low: 0.05, high: 2, log: true}

# The second stage: ERM, the paper's settings and the best probes' objectives, fine-tuned. Further trials are drawn here.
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
  trials: 4
  gap: mean_recall_gap  # in AVG gap, opposite errors cancel
  class_mix: equal  # or a group whose clips are mostly of easy emotions would seem well served
  select: no_cost
