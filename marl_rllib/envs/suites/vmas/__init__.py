"""VMAS is under the GPL. These modules only call it, and hold none of its code."""
