"""The message rule: Algorithm 1 of Kamper, Steel and du Preez (2019), in which J is called S and h is called b.

Messages start at zero. An iteration then computes, for every node i and each neighbour j,

    belief    P_i   = J_ii + sum_k Q_ki          z_i   = h_i + sum_k v_ki          mean_i = inv(P_i) z_i
    cavity    P_i/j = P_i - Q_ji                 z_i/j = z_i - v_ji
    gain      G_ij  = inv(P_i/j) J_ij
    message   Q_ij  = -J_ij' G_ij                v_ij  = -G_ij' z_i/j

The precisions P and Q never depend on h, so once they have settled only the right-hand column is computed. Vectors are
matrices of one row. `block_messages` says which matrices go in, `scalar_messages` is the same rule on numbers, and
`driver` repeats it until the residual J mean - h is small.
"""

from gaussgm.core.arrays import Floats, Ints
from gaussgm.dense.blocks import apply_rows, multiply, solve_symmetric, symmetrise
from gaussgm.runtime import inline


@inline
def receive_precision(P: Floats, Q: Floats, rows: Ints, sign: float) -> None:
    """P += sign * Q. A message smaller than the belief covers just these of its rows."""
    whole = len(Q) == len(P)
    for a in range(len(Q)):
        for b in range(len(Q)):
            P[a if whole else rows[a], b if whole else rows[b]] += sign * Q[a, b]


@inline
def receive_potential(z: Floats, v: Floats, rows: Ints, sign: float) -> None:
    """z += sign * v, likewise."""
    for a in range(v.shape[1]):
        z[0, a if v.shape[1] == z.shape[1] else rows[a]] += sign * v[0, a]


@inline
def take_cavity(cavity: Floats, belief: Floats, message: Floats) -> None:
    """P_i/j = P_i - Q_ji, or z_i/j = z_i - v_ji."""
    for a in range(cavity.shape[0]):
        for b in range(cavity.shape[1]):
            cavity[a, b] = belief[a, b] - message[a, b]


@inline
def send_precision(Q: Floats, G: Floats, cavity_P: Floats, J_ij: Floats, damping: float, spare: Floats) -> int:
    """G = inv(cavity_P) J_ij, and Q = damping Q - (1 - damping) J_ij' G. Returns what the cavity turned out to be."""
    status = solve_symmetric(cavity_P, J_ij, G, spare)
    multiply(Q, J_ij.T, G, damping - 1.0, damping)
    symmetrise(Q)
    return status


@inline
def send_potential(v: Floats, G: Floats, cavity_z: Floats, damping: float, kept: float) -> None:
    """v = kept v - (1 - damping) G' cavity_z. `kept` is `damping`, or 1 to add a further sender's part."""
    apply_rows(v, cavity_z, G, damping - 1.0, kept)
