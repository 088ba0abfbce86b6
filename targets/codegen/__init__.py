"""Source text for the host and for devices."""
