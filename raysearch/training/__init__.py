"""One training loop over two engines."""
