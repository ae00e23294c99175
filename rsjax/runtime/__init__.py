"""What a run needs from the machine: devices, checkpoints, logs and caches."""
