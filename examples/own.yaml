# A search over the objective and by the measure that lie beside this file:
#   raysearch search examples/own.yaml --set data.manifest=MANIFEST --out RUN
version: 1

model:
  lm_layers: 1
  answer_loss: labels

objective:
  mode: focal:Focal

space:
  objective.gamma: {low: 1, high: 4}
  objective.worst_share: {low: 0, high: 0.6}

search:
  trials: 6
  score: uar
  gap: false_anger:false_anger
