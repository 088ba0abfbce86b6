/* The loops of examples/, line for line: the peer of cpu_examples.py. */
#include <math.h>

void matmul(long m, long n, long depth, float C[restrict m][n], float A[restrict m][depth],
            float B[restrict depth][n]) {
  for (long i = 0; i < m; i++)
    for (long j = 0; j < n; j++)
      for (long k = 0; k < depth; k++) C[i][j] += A[i][k] * B[k][j];
}

void heat(long m, long n, double A[restrict m][n], double B[restrict m][n], long steps) {
  for (long t = 0; t < steps; t++) {
    for (long i = 1; i < m - 1; i++)
      for (long j = 1; j < n - 1; j++)
        B[i][j] = 0.2 * (A[i][j] + A[i][j - 1] + A[i][j + 1] + A[i - 1][j] + A[i + 1][j]);
    for (long i = 1; i < m - 1; i++)
      for (long j = 1; j < n - 1; j++)
        A[i][j] = 0.2 * (B[i][j] + B[i][j - 1] + B[i][j + 1] + B[i - 1][j] + B[i + 1][j]);
  }
}

void softmax(long m, long n, float Y[restrict m][n], float X[restrict m][n]) {
  for (long i = 0; i < m; i++) {
    float peak = -INFINITY, total = 0;
    for (long j = 0; j < n; j++) peak = peak < X[i][j] ? X[i][j] : peak;
    for (long j = 0; j < n; j++) {
      Y[i][j] = expf(X[i][j] - peak);
      total += Y[i][j];
    }
    for (long j = 0; j < n; j++) Y[i][j] /= total;
  }
}

void rank_update(long n, long depth, double C[restrict n][n], double A[restrict n][depth],
                 double alpha, double beta) {
  for (long i = 0; i < n; i++)
    for (long j = 0; j <= i; j++) {
      C[i][j] *= beta;
      for (long k = 0; k < depth; k++) C[i][j] += alpha * A[i][k] * A[j][k];
    }
}
