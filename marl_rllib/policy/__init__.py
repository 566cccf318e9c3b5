"""Acting: inputs, memory, exploration, and the files that hold a policy."""
