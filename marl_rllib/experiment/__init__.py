"""The experiment file, launching it on Ray Tune, and the run folder."""
