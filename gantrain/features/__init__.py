"""Techniques for networks."""
