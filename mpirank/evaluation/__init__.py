"""Splitting data honestly, and scoring lists against what was held out."""
