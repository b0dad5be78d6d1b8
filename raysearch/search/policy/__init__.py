"""What to try, when to stop and what to keep. It follows from the run's records, and knows no Ray."""
