"""Search for speech-emotion models that are accurate and fair. The API is `raysearch.workflows`."""

__version__ = "0.1.0"
