// For the layouts that the driver's copies and the vendor's BLAS do not take.
#include "strided.h"

#define EACH(n, count) \
  for (long long n = blockIdx.x * (long long)blockDim.x + threadIdx.x; n < (count); n += gridDim.x * blockDim.x)

template <class Word> static __device__ void move(char *to, const char *from, unsigned long long value) {
  *(Word *)to = from ? *(const Word *)from : (Word)value;
}

// Without a source, it fills with `value`.
extern "C" __global__ void strided_copy(char *to, const char *from, unsigned long long value, walk w) {
  EACH(n, w.count) {
    long long rest = n, target = 0, source = 0;
#pragma unroll
    for (int axis = 0; axis < KERNEL_AXES; axis++)
      if (axis < w.rank) {
        const long long index = axis + 1 < w.rank ? rest % w.shape[axis] : rest;
        if (axis + 1 < w.rank) rest /= w.shape[axis];
        target += index * w.to[axis], source += index * w.from[axis];
      }
    const char *cell = from ? from + source : from;
    if (w.width == 8) move<unsigned long long>(to + target, cell, value);
    else if (w.width == 4) move<unsigned>(to + target, cell, value);
    else if (w.width == 2) move<unsigned short>(to + target, cell, value);
    else move<unsigned char>(to + target, cell, value);
  }
}

// The sums are added atomically, since several of them may belong to one element.
template <class T> static __device__ void multiply(T *c, const T *a, const T *b, double scale, const product &p) {
  EACH(n, p.batch * p.m * p.n) {
    const long long column = n % p.n, row = n / p.n % p.m, matrix = n / p.n / p.m;
    const T *left = a + matrix * p.a[0] + row * p.a[1], *right = b + matrix * p.b[0] + column * p.b[2];
    T sum = 0;
    for (long long k = 0; k < p.k; k++) sum += (T)scale * left[k * p.a[2]] * right[k * p.b[1]];
    atomicAdd(c + matrix * p.c[0] + row * p.c[1] + column * p.c[2], sum);
  }
}

extern "C" __global__ void product32(float *c, const float *a, const float *b, double scale, product p) {
  multiply(c, a, b, scale, p);
}

extern "C" __global__ void product64(double *c, const double *a, const double *b, double scale, product p) {
  multiply(c, a, b, scale, p);
}
