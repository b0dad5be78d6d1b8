"""Code that a merged composed model takes along. It needs only torch and transformers."""
