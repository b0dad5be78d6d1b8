"""What a run's records say: its front, its choice and its verdicts. No torch."""
