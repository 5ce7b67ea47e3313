"""Classifies the nodes of a graph with a network that also learns how much each edge counts.

A node's own features say little about its class, so it must ask its neighbours. Some edges link
nodes of one class and the others are random, and only an edge's features hint at which it is.
"""

from __future__ import annotations

import torch

import sellgpu

CLASSES, DEGREE, WIDTH = 4, 24, 16


class Network(torch.nn.Module):
    def __init__(self, A: sellgpu.SELLMatrix) -> None:
        super().__init__()
        self.A = A
        self.gate = torch.nn.Linear(1, 1)
        self.first, self.second = torch.nn.Linear(CLASSES, WIDTH), torch.nn.Linear(WIDTH, CLASSES)

    def forward(self, nodes: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        weights = self.gate(edges).sigmoid().squeeze(1) * 4 / DEGREE
        hidden = sellgpu.torch.matmul(self.A, self.first(nodes), weights).relu()
        return sellgpu.torch.matmul(self.A, self.second(hidden), weights)


def train(size: int = 4000, learns_edges: bool = True, device: str = "cpu") -> float:
    """Returns the accuracy on the half of the nodes whose classes it was not shown."""
    torch.manual_seed(0)
    classes, rows = torch.arange(size) % CLASSES, torch.arange(size).repeat(DEGREE)
    columns = torch.randint(size, rows.shape)
    columns += (torch.rand(rows.shape) < 0.2) * (classes[rows] - classes[columns])
    with torch.sparse.check_sparse_tensor_invariants():
        graph = torch.sparse_coo_tensor(torch.stack([rows, columns]), torch.ones(len(rows)))
    rows, columns = graph.coalesce().indices()  # in the order of `A.tocsr()`
    edges = (classes[rows] == classes[columns]).float()[:, None] + torch.randn(len(rows), 1) / 2
    nodes = torch.eye(CLASSES)[classes] + torch.randn(size, CLASSES)
    classes, nodes, edges = classes.to(device), nodes.to(device), edges.to(device)

    network = Network(sellgpu.SELLMatrix(graph.to(device))).to(device)
    torch.nn.init.zeros_(network.gate.weight)  # At first, all edges count alike.
    network.gate.requires_grad_(learns_edges)
    optimiser, shown = torch.optim.Adam(network.parameters(), lr=0.05), size // 2
    for _ in range(100):
        optimiser.zero_grad()
        scores = network(nodes, edges)
        torch.nn.functional.cross_entropy(scores[:shown], classes[:shown]).backward()
        optimiser.step()
    return (network(nodes, edges).argmax(1) == classes)[shown:].float().mean().item()


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for learns_edges, label in ((False, "equal"), (True, "learned")):
        print(f"accuracy with {label} edge weights: {train(4000, learns_edges, device):.1%}")
