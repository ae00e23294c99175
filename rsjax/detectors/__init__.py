"""The detector interface and the families that implement it."""
