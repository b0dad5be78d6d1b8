# %% [markdown]
# From a DataFrame to a prediction. Open this file as a notebook, or run it:
# `python examples/notebook.py MANIFEST FOLDER [KEY=VALUE ...]`

# %%
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import raysearch
from raysearch import workflows

manifest, folder, *overrides = sys.argv[1:]  # in a notebook, set these three yourself
run, export = Path(folder, "run"), Path(folder, "model")

# %% Any table with audio, label and gender will do. Relative paths count from the current folder.
clips = pd.read_csv(manifest)
clips["audio"] = [Path(manifest).parent / name for name in clips["audio"]]
print(workflows.check(clips)["utterances"], "usable utterances")

# %% A spec is a dictionary with the sections of the YAML file.
spec = {
    "data": {"manifest": clips},
    "model": {"backbone": "classifier"},
    "objective": {"mode": "fixed"},
    "space": {"objective.lambda": {"low": 0.03, "high": 3, "log": True}},
    "search": {"trials": 4, "score": "uar"},
}
workflows.search(spec, run, overrides, say=print)

# %% The front, and every checkpoint, as DataFrames.
print(workflows.front(run, as_frame=True)[["checkpoint", "uar", "gap", "intervals.gap"]])
print(workflows.checkpoints(run, as_frame=True).groupby("trial")["uar"].max())

# %% A notebook shows the plot that a cell ends with.
workflows.plot(run)

# %% Export the run's choice, load it once, and use it on files and on arrays.
workflows.export(run, export)
model = raysearch.load(export)
for row in model.predict(clips["audio"][:3]):
    print(row["audio"], row["label"])
(tone,) = model.predict(np.sin(np.arange(44_100) / 10), rate=44_100)
print(tone["probabilities"] or tone["problem"])
