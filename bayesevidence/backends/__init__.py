"""Estimators of the evidence. Each module has one: ``estimate(job) -> Estimate``."""
