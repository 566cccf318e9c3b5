"""Running a function of tensors as a compiled graph, or as a CUDA graph."""
