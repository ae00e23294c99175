"""rsjax."""
