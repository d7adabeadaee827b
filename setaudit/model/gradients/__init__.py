"""Gradients of a model in its elements. They only guide searches: no reported figure depends on them."""
