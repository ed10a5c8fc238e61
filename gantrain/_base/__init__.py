"""Helpers for the whole library: argument checks, files, images, graph tools, variable roles."""
