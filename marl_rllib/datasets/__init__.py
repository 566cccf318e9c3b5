"""Logged play: reading and checking tables of it, and writing our own."""
