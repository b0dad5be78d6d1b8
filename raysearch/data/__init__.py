"""Manifests, audio and the feature cache."""
