"""Adapters for the public suites that have ids of their own, such as smax/2s3z."""
