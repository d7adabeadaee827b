"""Reads TorchScript and torch.export files, whose operators are both ATen."""
