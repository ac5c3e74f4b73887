"""The trainer's side of the Unity ML-Agents protocol."""
