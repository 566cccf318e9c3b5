"""Python environments: a class for each interface, and their copies as dense arrays."""
