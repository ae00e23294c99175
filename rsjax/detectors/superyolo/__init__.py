"""SuperYOLO (Zhang, Lei, Xie, Fang, Li and Du, IEEE TGRS 61, 2023)."""

from rsjax.detectors.superyolo.detector import SuperYolo

__all__ = ["SuperYolo"]
