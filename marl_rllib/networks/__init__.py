"""Torch building blocks. Shapes: B rows, T time, N agents, A actions, E copies."""
