# The search to start with on a GPU: probes on a large Whisper encoder. It has been run on a CPU only.
#   raysearch search large-probe --set data.manifest=MANIFEST --out RUN
version: 1

model:
  backbone: probe
  encoder: openai/whisper-large-v3-turbo
  encoder_layers: 18-24  # of 32, chosen on a sample of CREMA-D. The later layers are not computed

train:
  copies: 1  # of each clip, as if from a real call

probes:
  trials: 160
  modalities: [speech, words, both]  # words are tried where the manifest has transcripts that are no script
  space:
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

search:
  gap: mean_recall_gap  # in AVG gap, opposite errors cancel
  class_mix: equal  # or a group whose clips are mostly of easy emotions would seem well served
  select: no_cost
