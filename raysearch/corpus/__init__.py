"""Reading corpora: manifests, importers, splits, folds and the data check."""
