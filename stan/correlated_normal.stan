// Each row of effects is normal, with the covariance root * root'.
real correlated_normal_lpdf(matrix effects, matrix root) {
  return std_normal_lpdf(to_vector(mdivide_left_tri_low(root, effects')))
         - rows(effects) * sum(log(diagonal(root)));
}
