// Each kernel sets `*differs` unless all of `count` elements agree.
#define EACH(n) \
  for (long long n = blockIdx.x * (long long)blockDim.x + threadIdx.x; n < count; n += gridDim.x * blockDim.x)

template <class T>
static __device__ void compare(const T *found, const T *expected, const T *tolerance, long long count, int *differs) {
  int agrees = 1;
  EACH(n) {
    const T a = found[n], b = expected[n];
    agrees &= a == b || (a != a && b != b) || (tolerance && (a < b ? b - a : a - b) <= tolerance[n]);
  }
  if (!agrees) atomicMax(differs, 1);
}

#define COMPARE(name, T)                                                                                 \
  extern "C" __global__ void name(const T *found, const T *expected, const T *tolerance, long long count, \
                                  int *differs) {                                                        \
    compare(found, expected, tolerance, count, differs);                                                 \
  }

COMPARE(compare_bytes, unsigned char)
COMPARE(compare_float32, float)
COMPARE(compare_float64, double)
