"""What a run's records say: its front, its chosen checkpoint and its verdicts. Nothing here imports torch.

Where is a checkpoint chosen? Start at `current_choice` in `choice.py`. Each file below calls the ones after it.

- `choice.py` returns the stored choice or chooses again, and decides between a probe and a fine-tuned checkpoint.
- `selection.py` picks one checkpoint from one front (`select`), and puts the reason into words.
- `no_cost.py` is the rule `search.select: no_cost` (`choose_at_no_cost`).
- `rule.py` has the user's limits, such as `--max-gap`, and picks within them or at the front's knee (`choose`).

`confirm` can replace the choice with the checkpoint that it has tested. See `run_test` in `claims/testing.py`.

The other files answer these questions.

- Where do commands and the report read a run's results? `results.py`
- Which checkpoints are on the Pareto front, and which one stands for ERM? `front.py`
- What are a checkpoint's figures and intervals on a split? `split_metrics.py`
- By which gap, class mix and attributes is a split judged? `view.py`
- Does a claim hold on unseen data? `claims/`
- What could the test split confirm at all? `confirmable.py`
- How much does the choice vary with the training seed? `seeds.py`
- How far has the run come? `status.py`
- Which settings mattered? `study/`
- How are probes kept apart from fine-tuned models? `by_model.py`
- When did the front stop growing? `convergence.py`
- How are several runs compared? `several_runs.py`
- How is a model compared that is known only by its answers? `other_model.py`
- How are figures and settings put into words? `wording.py`
"""
