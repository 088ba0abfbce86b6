// Each kernel sets `*differs` unless all of `count` elements agree.
#define EACH(n) \
  for (long long n = blockIdx.x * (long long)blockDim.x + threadIdx.x; n < count; n += gridDim.x * blockDim.x)

#define COMPARE(name, Found, read, T)                                                                         \
  extern "C" __global__ void name(const Found *found, const T *expected, const T *tolerance, long long count, \
                                  int *differs) {                                                             \
    int agrees = 1;                                                                                           \
    EACH(n) {                                                                                                 \
      const T a = read(found[n]), b = expected[n];                                                            \
      agrees &= a == b || (a != a && b != b) || (tolerance && (a < b ? b - a : a - b) <= tolerance[n]);       \
    }                                                                                                         \
    if (!agrees) atomicMax(differs, 1);                                                                       \
  }

COMPARE(compare_bytes, unsigned char, , unsigned char)
COMPARE(compare_float16, unsigned short, from_float16, float)
COMPARE(compare_bfloat16, unsigned short, from_bfloat16, float)
COMPARE(compare_float32, float, , float)
COMPARE(compare_float64, double, , double)
