// log of the Tweedie series, from 48 terms spread over its bell. Where the bell is wide, the
// terms vary so slowly that one of them stands for a whole stride.
vector tweedie_moving_window(vector log_peak, vector alpha) {
  int n = rows(log_peak);
  vector[n] peak = exp(log_peak);
  vector[n] width = 7.5 * sqrt(peak ./ (1 + alpha));
  vector[n] first = fmax(floor(peak - width) - 1, 1);
  vector[n] stride = ceil((peak + width + 8 * inv(1 + alpha) + 2 - first) / 47);
  matrix[n, 48] j = rep_matrix(first, 48) + stride * linspaced_row_vector(48, 0, 47);
  // About the largest term of each row, taken out against overflow.
  vector[n] top = (1 + alpha) .* (exp(fmax(log_peak, 0)) + fmin(log_peak, 0));
  matrix[n, 48] terms = rep_matrix((1 + alpha) .* log_peak + alpha .* log(alpha), 48) .* j
                      - lgamma(j + 1) - lgamma(rep_matrix(alpha, 48) .* j) - rep_matrix(top, 48);
  return top + log(stride .* (exp(terms) * rep_vector(1, 48)));
}
