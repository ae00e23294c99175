"""Linen blocks. Parameters are float32; a block computes in its input's dtype."""
