"""The thresholds that decide symmetry, rank and definiteness. Each is a ratio, so none depends on units."""

import sys

EPSILON = sys.float_info.epsilon

# What a few operations can leave of a true zero: an eigenvalue of a unit-diagonal matrix, for each of its rows, or a
# pivot against its own diagonal entry.
ROUNDING = 4 * EPSILON

# A sum this small, against its largest term, is what rounding left of a zero. Dropping it changes that term by no
# more than a few dozen operations would.
CANCELLED = 64 * EPSILON

# A unit-diagonal matrix with no eigenvalue below minus this is semidefinite. It leaves room for a covariance that
# was computed with some cancellation.
SEMIDEFINITE_TOLERANCE = 1e-10

# Triangles may differ by this, against the diagonal: enough for single precision, or a file with seven digits.
ASYMMETRY_TOLERANCE = 1e-6
