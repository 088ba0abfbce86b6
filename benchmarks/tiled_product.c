// A matrix product as people write it for a tuner. Every tile's side divides n.
void product(int n, float *restrict C, const float *restrict A, const float *restrict B) {
  for (int i = 0; i < n * n; i++) C[i] = 0;
  for (int k0 = 0; k0 < n; k0 += DEPTH)
    for (int j0 = 0; j0 < n; j0 += PANEL)
      for (int i = 0; i < n; i += ROWS)
        for (int j = j0; j < j0 + PANEL; j += COLUMNS) {
          float sums[ROWS][COLUMNS] = {{0}};
          for (int k = k0; k < k0 + DEPTH; k += STEP)
            for (int s = 0; s < STEP; s++)
              for (int r = 0; r < ROWS; r++)
#if SIMD
#pragma omp simd
#endif
                for (int c = 0; c < COLUMNS; c++) sums[r][c] += A[(i + r) * n + k + s] * B[(k + s) * n + j + c];
          for (int r = 0; r < ROWS; r++)
            for (int c = 0; c < COLUMNS; c++) C[(i + r) * n + j + c] += sums[r][c];
        }
}
