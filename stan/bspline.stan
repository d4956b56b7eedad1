// A continuous piecewise polynomial: zero below the first edge, constant above the last.
// pieces[l, r] multiplies u^r, where u runs from 0 to 1 across interval l.
vector bspline(vector theta, vector edges, matrix pieces) {
  int degree = cols(pieces);
  vector[rows(theta)] t = fmin(theta, edges[rows(edges)]);
  vector[rows(theta)] total = rep_vector(0, rows(theta));
  for (l in 1:rows(pieces)) {
    // A difference of maxima, so that exactly one interval owns the slope at a knot.
    vector[rows(theta)] u = 1 + (fmax(t, edges[l]) - fmax(t, edges[l + 1]))
                                / (edges[l + 1] - edges[l]);
    vector[rows(theta)] rise = pieces[l, degree] * u;
    for (r in 1:(degree - 1)) {
      rise = (rise + pieces[l, degree - r]) .* u;
    }
    total += rise;
  }
  return total;
}
