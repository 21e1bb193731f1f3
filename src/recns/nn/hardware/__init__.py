"""Devices, threads and distributed worker processes."""
