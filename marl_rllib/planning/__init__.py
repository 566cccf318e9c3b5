"""From a trial's settings, and the findings of a short probe, to its plan."""
