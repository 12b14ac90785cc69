"""One set of equations for a spectrum, clusters, any target, real labels, mini-batches and hidden units."""
