"""What every numba kernel is built from: compilation, intrinsics, varints and hashing."""
