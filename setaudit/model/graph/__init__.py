"""One small tensor graph, and the readers that lower model files into it."""
