"""Answering a game: for training, workers, opponents, evaluation and the doctor."""
