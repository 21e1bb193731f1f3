"""A trained model: its state, inference on raw ids, erasure, and the file format."""
