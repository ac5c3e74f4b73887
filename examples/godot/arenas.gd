extends Node2D
## Lays out eight arenas. train.tscn has a Sync node, and play.tscn has the exported policy instead.

const Shield := preload("res://shield.gd")

@export var policy: Script


func _ready() -> void:
	for row in 2:
		for column in 4:
			var shield := Shield.new()
			shield.position = Vector2(100 + 200 * column, 100 + 200 * row)
			if policy:
				shield.add_child(policy.new())
			add_child(shield)
