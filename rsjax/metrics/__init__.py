"""Scores of detections against the truth, under named protocols. NumPy, on the host."""

from rsjax.metrics.protocols import PROTOCOLS, score

__all__ = ["PROTOCOLS", "score"]
