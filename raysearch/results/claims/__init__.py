"""Claims that unseen data can confirm. `confirm` uses these files in about this order.

- `request.py` turns the user's request into a claim and its candidate checkpoints, from dev alone.
- `claim.py` has a claim's words, and the bounds that would support it.
- `scope.py` says which speakers, groups, classes and languages the test data can speak for.
- `testing.py` tests the candidates in order, and `collapse.py` rejects those that score near guessing.
- `verdicts.py` has the records of the outcome.
- `validity.py` decides whether a stored verdict is still a finding.
- `sentences.py` puts a verdict into words.

A claim either states the user's limits, or is the **ladder**: three **rungs** that are tested in order until one
fails. The group behind gains, there is no cost in the score, and the gap is smaller than ERM's.
"""
