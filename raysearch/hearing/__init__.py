"""Cuts a recording into the windows that a model is given. Training, scoring and predicting all use this package."""
