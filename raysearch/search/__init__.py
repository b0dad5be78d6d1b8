"""A search: its policy, the Ray runtime that carries it out, and its exports to other tools.

The way from Tune to a training step is `tuning.run_trials`, `ResidentTrial.step`, `WorkerGroup`, `worker.serve`,
`TrialRunner.train` and `training.fit.fit`.
"""
