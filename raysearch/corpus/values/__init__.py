"""What the cells of a table mean: one spelling for each value, bands of numbers, and values that are in doubt."""
