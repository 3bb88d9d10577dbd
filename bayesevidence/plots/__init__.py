"""Pictures of results, drawn with arviz-plots."""
