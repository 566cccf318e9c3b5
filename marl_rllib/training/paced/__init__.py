"""Copies in processes, each at its own pace. Whatever their timing, the rows are the same."""
