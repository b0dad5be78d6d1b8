"""The maths of fairness, on plain arrays. Nothing here knows of runs or models.

- `cells.py` indexes utterances by language and group.
- `loss_gap.py` has the gap between groups' losses, which training penalises.
- `measures.py` lists the scores and gaps, and `metrics.py` computes them from a model's answers.
- `class_mix.py` weighs the counts so that all groups have the same class shares.
- `resampling.py` draws resamples, `bounds.py` bounds a gap from them, and `intervals.py` gives a model's intervals.
- `claims.py` has the one-sided bounds that `confirm` tests, and `speakers.py` checks that there are enough speakers.
- `harm.py` and `calibration.py` report on each group.
- `pareto.py` has fronts and hypervolumes.
"""
