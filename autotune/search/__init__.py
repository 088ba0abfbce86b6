"""The search loop."""
