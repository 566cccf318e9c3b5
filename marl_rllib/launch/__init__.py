"""Running an experiment: Tune, sweeps, placement, Ray Jobs, and one trial's life."""
