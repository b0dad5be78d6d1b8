"""Beginning or resuming a run, and taking a search to its end."""
