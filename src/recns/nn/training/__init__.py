"""The trainer, its optimizer, the epoch loop and checkpoints."""
