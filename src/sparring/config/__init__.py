"""Typed settings: YAML and flags in, validated settings out."""
