// Stan's to_int, which stanli lacks, bit by bit.
int custom_whole(real x) {
  int found = 0;
  int bit = 1073741824;
  for (k in 1:31) {
    if (abs(x) >= found + bit) found += bit;
    bit = bit %/% 2;
  }
  return x < 0 ? -found : found;
}
