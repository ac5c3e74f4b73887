"""Games that use the Godot RL Agents plugin. It needs only what `sparring.extend` makes public."""
