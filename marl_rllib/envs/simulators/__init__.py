"""One class for each interface that a Python environment may have. None imports torch."""
