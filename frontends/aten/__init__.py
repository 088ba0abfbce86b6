"""The front end for graphs of PyTorch's ATen operators. It does not import PyTorch."""
