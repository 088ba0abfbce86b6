"""Many jobs on many devices."""
