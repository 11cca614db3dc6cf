"""Recommendation slates that meet changing business rules."""
