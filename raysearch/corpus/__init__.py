"""Manifests, importers, splits and the check."""
