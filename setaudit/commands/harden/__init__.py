"""`setaudit harden`: wraps a classifier in a guard that provably survives planted elements."""
