"""The front ends, which translate ("lift") source code into the IR."""
