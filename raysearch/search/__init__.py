"""A search: its policy, the Ray runtime that carries it out, and its exports to other tools."""
