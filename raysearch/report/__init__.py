"""Pages, cards, tables and pictures."""
