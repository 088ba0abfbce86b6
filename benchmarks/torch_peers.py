"""The GPU benchmark's kernels as a PyTorch user would write them. Each returns the first argument's result."""


def peers(torch):
    """By kernel. They take the kernel's arguments as tensors."""
    functional = torch.nn.functional

    def laplacian_3d(B, A):
        m = slice(1, -1)
        around = A[:-2, m, m] + A[2:, m, m] + A[m, :-2, m] + A[m, 2:, m]
        B[m, m, m] = around + A[m, m, :-2] + A[m, m, 2:] - 6 * A[m, m, m]
        return B

    return {
        "matmul": lambda C, A, B: A @ B,
        "half_matmul": lambda C, A, B: A @ B,
        "dense_layer": lambda C, A, B, bias: torch.relu(A @ B + bias),
        "attention": lambda out, Q, K, V: functional.scaled_dot_product_attention(Q, K, V),
        "layer_norm": lambda Y, X, gain, bias: functional.layer_norm(X, gain.shape, gain, bias),
        "numpy_softmax": lambda Y, X: torch.softmax(X, 1),
        "laplacian_3d": laplacian_3d,
    }
