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

# As CANCELLED, in double-double arithmetic.
LONG_CANCELLED = 16 * EPSILON**2

# An entry of an exact row is zero if it is within this many times what a random change in the last bit of the input
# does to it. With two such changes, the margin misses one in a million entries that are zero but for that last bit.
SHADOW_MARGIN = 256.0

# A pivot is rounding if a random change of JOLT in each entry of the input changes it by more than STEADY, in one
# of this many trials. One that only the last bits make changes many times over.
JOLT, STEADY, TRIALS = 32 * EPSILON, 1 / 16, 2

# Exact rows agree if changing each by this much, against the sum of its terms, would make them hold together.
AGREEMENT = 16 * EPSILON

# How far a variance may magnify rounding: by this much, it keeps seven digits. It limits the condition of a
# unit-diagonal J for Cholesky, and the cancellation in any sum that gives a variance.
MAGNIFICATION = 2.0**27

# The error that `exact` leaves in a mean, in standard deviations.
MEAN_ERROR = 1e-8
