"""Claims that unseen data can confirm: what they say, how they are tested, and what came of it."""
