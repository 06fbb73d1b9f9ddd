"""The ranks' side. It runs in a Python that has torch, and may lack our own dependencies."""
