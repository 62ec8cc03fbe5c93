"""Searching for the settings that do best on validation data."""
