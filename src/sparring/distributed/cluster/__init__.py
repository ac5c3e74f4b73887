"""`--workers`: Ray actors play, and the training process learns from what they ship."""
