"""Self-play: the league, its snapshots and their ratings."""
