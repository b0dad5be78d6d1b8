"""The run folder. No other package knows its layout."""
