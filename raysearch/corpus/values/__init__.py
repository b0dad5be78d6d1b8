"""What the values in a table mean: one spelling for each value, bands of numbers, and suspect values."""
