"""The passes of `Normalization`."""
