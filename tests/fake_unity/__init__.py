"""A fake Unity game: a gRPC client that shares no code with the trainer. It is not Unity.

In a thread, `with playing(port, Oddities()) as result: ...` (see `client`). As a player, pass
`write_player(folder)` (see `launcher`) to `--env`, and the options of `__main__` to `--env-args`.
To add a scene, write a class with `brains`, `reset` and `step` (see `scene`), and name it in `scenes.SCENES`.
"""
