"""Joint, dense experience. Shapes: B rows, T time, N agents, A actions, E copies."""
