"""Retrievers, which fill `{context}` or choose examples. Nothing heavy loads until a search."""

from promptlab.retrieval.function import from_function
from promptlab.retrieval.retrievers import BM25, Dense, Hybrid, from_profile

__all__ = ["BM25", "Dense", "Hybrid", "from_function", "from_profile"]
