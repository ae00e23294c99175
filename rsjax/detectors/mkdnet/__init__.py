"""MKD-Net (Su et al., 2021) and its baseline, CornerNet-Squeeze (Law et al., 2019)."""

from rsjax.detectors.mkdnet.detector import MkdNet

__all__ = ["MkdNet"]
