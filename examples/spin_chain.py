"""A Heisenberg ring of spins: its lowest energies, and how a Néel state melts in time."""

import numpy as np
import scipy.sparse as sp

import sellgpu
from sellgpu.linalg import eigsh, expm_multiply


def states_of(sites):
    """Those with half the spins up, as bits and in order."""
    everything = np.arange(1 << sites)
    return everything[np.bitwise_count(everything) == sites // 2]


def hamiltonian(sites):
    """A bond between opposite spins swaps them, and has the energy -1/4 in place of 1/4."""
    states = states_of(sites)
    H = sites / 4 * sp.eye_array(len(states))
    for site in range(sites):
        bond = 1 << site | 1 << (site + 1) % sites
        rows = np.flatnonzero(np.bitwise_count(states & bond) == 1)
        swapped, halves = np.searchsorted(states, states[rows] ^ bond), np.full(len(rows), 0.5)
        H += sp.coo_array((halves, (rows, swapped)), H.shape)
        H -= sp.coo_array((halves, (rows, rows)), H.shape)
    return sellgpu.SELLMatrix(H)


def first_spin(H, sites, until, times):
    """Its mean at so many times, from a start at which the spins are up and down in turn."""
    states = states_of(sites)
    neel = (states == int("01" * (sites // 2), 2)).astype(complex)
    waves = expm_multiply(-1j * H, neel, start=0, stop=until, num=times)
    return abs(waves) ** 2 @ ((states & 1) - 0.5)


if __name__ == "__main__":
    H = hamiltonian(sites := 16)
    energies, _ = eigsh(H, 5, which="SA", tol=1e-8)
    print("lowest energies", energies.round(6))
    print(f"per site {energies[0] / sites:.4f}; an endless chain has {0.25 - np.log(2):.4f}")
    print("first spin, from t = 0 to 4", first_spin(H, sites, 4, 9).round(3))
