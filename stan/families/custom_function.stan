// The user's statements see one row at a time, as row i = 1.
$head {
  int i = 1;
$locals
  {
$body
  }$tail
}
