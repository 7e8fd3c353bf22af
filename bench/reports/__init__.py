"""Generates the measured figures of the docs from the results file."""
