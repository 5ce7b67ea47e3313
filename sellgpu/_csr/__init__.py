"""CSR matrices in a back end's memory: input, assembly, transposes, sums and products."""
