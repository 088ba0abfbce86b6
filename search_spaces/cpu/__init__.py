"""Rules for the CPU."""
