"""Recorded play, in the `.demo` format of ML-Agents."""
