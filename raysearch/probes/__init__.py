"""Linear probes: logistic regressions on a frozen encoder's features, fitted many at once and without torch."""
