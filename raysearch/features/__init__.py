"""Audio as samples, and a frozen encoder's features in a cache."""
