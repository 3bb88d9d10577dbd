"""Questions that set models or hypotheses against each other."""
