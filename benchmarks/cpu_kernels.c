/* The kernels of cpu_suite.py, as anyone would first write them. Each has a twin in cpu_kernels.py. */
#include <math.h>

void matmul(int n, float C[n][n], float A[n][n], float B[n][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++)
      for (int k = 0; k < n; k++) C[i][j] += A[i][k] * B[k][j];
}

void batched(int b, int n, float C[b][n][n], float A[b][n][n], float B[b][n][n]) {
  for (int p = 0; p < b; p++)
    for (int i = 0; i < n; i++)
      for (int j = 0; j < n; j++)
        for (int k = 0; k < n; k++) C[p][i][j] += A[p][i][k] * B[p][j][k];
}

void gram(int n, double G[n][n], double X[n][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j <= i; j++)
      for (int k = 0; k < n; k++) G[i][j] += X[i][k] * X[j][k];
}

void min_plus(int n, float D[n][n], float A[n][n], float B[n][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++)
      for (int k = 0; k < n; k++)
        if (A[i][k] + B[k][j] < D[i][j]) D[i][j] = A[i][k] + B[k][j];
}

void convolution(int n, int c, float Y[n][n][c], float X[n + 2][n + 2][c], float W[3][3][c][c]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++)
      for (int o = 0; o < c; o++)
        for (int u = 0; u < 3; u++)
          for (int v = 0; v < 3; v++)
            for (int k = 0; k < c; k++) Y[i][j][o] += X[i + u][j + v][k] * W[u][v][k][o];
}

void diffusion_1d(int steps, int n, double a[n], double b[n]) {
  for (int t = 0; t < steps; t++) {
    for (int i = 1; i < n - 1; i++) b[i] = 0.25 * (a[i - 1] + a[i + 1]) + 0.5 * a[i];
    for (int i = 1; i < n - 1; i++) a[i] = 0.25 * (b[i - 1] + b[i + 1]) + 0.5 * b[i];
  }
}

void diffusion_2d(int steps, int n, double A[n][n], double B[n][n]) {
  for (int t = 0; t < steps; t++) {
    for (int i = 1; i < n - 1; i++)
      for (int j = 1; j < n - 1; j++)
        B[i][j] = 0.25 * (A[i - 1][j] + A[i + 1][j] + A[i][j - 1] + A[i][j + 1]);
    for (int i = 1; i < n - 1; i++)
      for (int j = 1; j < n - 1; j++)
        A[i][j] = 0.25 * (B[i - 1][j] + B[i + 1][j] + B[i][j - 1] + B[i][j + 1]);
  }
}

void laplace_3d(int n, float Y[n][n][n], float X[n][n][n]) {
  for (int i = 1; i < n - 1; i++)
    for (int j = 1; j < n - 1; j++)
      for (int k = 1; k < n - 1; k++)
        Y[i][j][k] = X[i - 1][j][k] + X[i + 1][j][k] + X[i][j - 1][k] + X[i][j + 1][k] +
                     X[i][j][k - 1] + X[i][j][k + 1] - 6 * X[i][j][k];
}

void relaxation(int steps, int n, double A[n][n]) {
  for (int t = 0; t < steps; t++)
    for (int i = 1; i < n - 1; i++)
      for (int j = 1; j < n - 1; j++)
        A[i][j] = 0.25 * (A[i - 1][j] + A[i][j - 1] + A[i + 1][j] + A[i][j + 1]);
}

void blur(int n, float Y[n][n], float X[n][n], float T[n][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 1; j < n - 1; j++) T[i][j] = X[i][j - 1] + X[i][j] + X[i][j + 1];
  for (int i = 1; i < n - 1; i++)
    for (int j = 1; j < n - 1; j++) Y[i][j] = (T[i - 1][j] + T[i][j] + T[i + 1][j]) / 9;
}

void elimination(int n, double A[n][n]) {
  for (int k = 0; k < n; k++)
    for (int i = k + 1; i < n; i++) {
      A[i][k] /= A[k][k];
      for (int j = k + 1; j < n; j++) A[i][j] -= A[i][k] * A[k][j];
    }
}

void substitution(int n, double X[n][n], double L[n][n]) {
  for (int j = 0; j < n; j++)
    for (int i = 0; i < n; i++) {
      for (int k = 0; k < i; k++) X[i][j] -= L[i][k] * X[k][j];
      X[i][j] /= L[i][i];
    }
}

void shortest_paths(int n, int D[n][n]) {
  for (int k = 0; k < n; k++)
    for (int i = 0; i < n; i++)
      for (int j = 0; j < n; j++)
        if (D[i][k] + D[k][j] < D[i][j]) D[i][j] = D[i][k] + D[k][j];
}

void time_warp(int n, float D[n][n], float x[n], float y[n]) {
  for (int i = 1; i < n; i++)
    for (int j = 1; j < n; j++) {
      float best = D[i - 1][j] < D[i - 1][j - 1] ? D[i - 1][j] : D[i - 1][j - 1];
      D[i][j] = fabsf(x[i] - y[j]) + (D[i][j - 1] < best ? D[i][j - 1] : best);
    }
}

void smoothing(int n, double Y[n][n], double X[n][n]) {
  for (int j = 0; j < n; j++) {
    double level = 0;
    for (int i = 0; i < n; i++) Y[i][j] = level = 0.9 * level + 0.1 * X[i][j];
  }
}

void softmax(int n, float Y[n][n], float X[n][n]) {
  for (int i = 0; i < n; i++) {
    float top = X[i][0], total = 0;
    for (int j = 0; j < n; j++) top = X[i][j] > top ? X[i][j] : top;
    for (int j = 0; j < n; j++) total += Y[i][j] = expf(X[i][j] - top);
    for (int j = 0; j < n; j++) Y[i][j] /= total;
  }
}

void normal_equations(int n, double y[n], double A[n][n], double x[n]) {
  for (int i = 0; i < n; i++) {
    double row = 0;
    for (int j = 0; j < n; j++) row += A[i][j] * x[j];
    for (int j = 0; j < n; j++) y[j] += row * A[i][j];
  }
}

void transpose(int n, float Y[n][n], float X[n][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) Y[i][j] = X[j][i];
}

void activation(int n, float y[n], float x[n]) {
  for (int i = 0; i < n; i++) y[i] = x[i] * tanhf(logf(1 + expf(x[i]))) + sinf(x[i]);
}

void distance(int n, double out[1], double x[n], double y[n]) {
  double total = 0;
  for (int i = 0; i < n; i++) total += (x[i] - y[i]) * (x[i] - y[i]);
  out[0] = sqrt(total);
}
