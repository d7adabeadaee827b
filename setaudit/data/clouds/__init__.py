"""Point-cloud and mesh files, each of which holds one set."""
