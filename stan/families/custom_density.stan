functions {
$function
}
data {
  int n;
  array[n] $y_type y;$known
}
parameters {
  // The gradient in a row's weight is that row's value.
  vector[n] row_weight;
  matrix[n, $slots] eta;
}
model {
  for (i in 1:n) {
    $statement
  }
}
