"""Ray Tune, Ray Train and Optuna. Nothing outside this package imports them."""
