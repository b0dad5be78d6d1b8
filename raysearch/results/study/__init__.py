"""Which settings mattered in a search. Start at `study_of` in `study.py`.

- `outcomes.py` finds each setting's result, with one checkpoint for each seed.
- `swept.py` measures a setting whose sweep was run, and `sampled.py` one that a sampler drew. Both give an `Effect`,
  which is defined in `effects.py`.
- `sentences.py` says what the effects show, and `next_spec.py` narrows the spec by them.
"""
