"""Built-in environments that step all their copies as tensors."""
