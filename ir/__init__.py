"""The dataflow IR: nodes, printer, analyses, verifier and device limits."""
