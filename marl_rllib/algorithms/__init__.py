"""One file per algorithm, the families that they share, and the registry."""
