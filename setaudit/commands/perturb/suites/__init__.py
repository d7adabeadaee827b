"""The standard suites of `perturb`: corruptions of point clouds, and the safety of jet taggers."""
