"""Typed settings and presets. Each default is written once, here."""
