"""Builds small models, and compares tflare with LiteRT's CPU interpreter on them."""
