"""Reads what earlier releases stored. The stored format's number says which steps apply."""
