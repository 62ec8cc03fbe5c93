"""PMI-SVD: a distributed randomized SVD, orthonormalised by TSQR."""
