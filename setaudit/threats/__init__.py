"""The changes to a set that attacks may make and certificates cover."""
