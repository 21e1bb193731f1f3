"""Embedding training: the only package that imports torch."""
