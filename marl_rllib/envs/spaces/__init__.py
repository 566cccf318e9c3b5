"""What agents observe and do: Gymnasium's spaces as flat vectors and choices."""
