"""A stand-in for StarCraft II: the simulated mini-games behind the game's command line and websocket API."""
