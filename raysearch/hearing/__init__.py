"""What a model hears of a recording. Training, scoring and predicting all ask this package."""
