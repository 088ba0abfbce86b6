// Arguments of the GPU kernels in strided.cu. They have no padding, since graphs.c compares their bytes.
enum { KERNEL_AXES = 8 };

// Words of `width` bytes, with the innermost axis first. Strides count bytes.
struct walk { long long count, width, rank, shape[KERNEL_AXES], to[KERNEL_AXES], from[KERNEL_AXES]; };

// Strides count elements, and are those of the batch, the rows and the columns.
struct product { long long batch, m, n, k, c[3], a[3], b[3]; };
