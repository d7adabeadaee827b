"""The set network: a model as size-free operations on elements, pairs and pooled vectors."""
