"""The steady state of a line of queues, and how long it takes to get there, by `eigs`."""

import numpy as np
import scipy.sparse as sp

from sellgpu.linalg import eigs


def generator(arrival, services, room):
    """Returns the Q of `dp/dt = Q @ p`, where p has a probability for each set of lengths.

    Jobs arrive at the first queue, and each server hands its job to the next queue. A queue holds
    at most `room` jobs; while it is full, whatever feeds it waits.
    """
    stay, join = sp.eye_array(room + 1), sp.eye_array(room + 1, k=-1)
    moves = 0
    for source, rate in enumerate([arrival, *services], -1):
        move = sp.eye_array(1)
        for queue in range(len(services)):
            move = sp.kron(move, {source: join.T, source + 1: join}.get(queue, stay), "csr")
        moves = moves + rate * move
    return sp.csr_array(moves - sp.diags_array(moves.sum(axis=0)))


def settle(Q):
    """Returns the steady state, and the time in which the slowest departure from it falls by e."""
    w, v = eigs(Q, k=2, which="LR")  # The first is 0, and all others lie to its left.
    steady = v[:, 0].real
    return steady / steady.sum(), -1 / w[1].real


if __name__ == "__main__":
    services, room = [1.0, 0.9, 1.1, 1.0], 12
    steady, time = settle(generator(0.8, services, room))
    lengths = np.indices([room + 1] * len(services)).reshape(len(services), -1)
    print("mean lengths of the queues:", (lengths @ steady).round(2))
    print(f"relaxation time: {time:.1f}")
