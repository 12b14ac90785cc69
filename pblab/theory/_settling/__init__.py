"""Remedies that settle to linear maps."""
