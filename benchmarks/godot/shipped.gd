extends SceneTree
## Plays the project's main scene as the guide says to ship it: no Sync node, and policy.gd under each controller.
## Prints each controller's first episodes, and the time that a decision takes.

const Policy := preload("res://policy.gd")
const LONGEST_EPISODE := 2000  # decisions, as in training
const TIMED_DECISIONS := 200


## Counts rewards as the Sync node would. It comes before the policy, which clears `done`.
class Scorer:
	extends Node
	var action_repeat := 8
	var returns := []
	var _ticks := 0
	var _decisions := 0
	var _total := 0.0

	func _init() -> void:
		process_physics_priority = 999

	func _physics_process(_delta: float) -> void:
		var controller = get_parent()
		if _ticks % action_repeat == 0:
			_total += controller.get_reward()
			controller.zero_reward()
			_decisions += 1
			if controller.get_done() or _decisions > LONGEST_EPISODE:
				returns.append(_total)
				_total = 0.0
				_decisions = 0
		_ticks += 1


var _scorers := []
var _wanted := 0  # episodes of each controller


func _initialize() -> void:
	var scene: Node = load(ProjectSettings.get_setting("application/run/main_scene")).instantiate()
	var action_repeat := 8
	for node in scene.find_children("*", "", true, false):
		if is_instance_valid(node) and node.has_method("connect_to_server"):
			action_repeat = node.action_repeat
			node.free()
	root.add_child(scene)
	await physics_frame
	for controller in get_nodes_in_group("AGENT"):
		for child in [Scorer.new(), Policy.new()]:
			child.action_repeat = action_repeat
			controller.add_child(child)
		_scorers.append(controller.get_child(-2))
	_wanted = ceili(float(OS.get_cmdline_user_args()[0]) / _scorers.size())


func _physics_process(_delta: float) -> bool:
	if _scorers.is_empty() or _scorers.any(func(each): return each.returns.size() < _wanted):
		return false
	var returns := []
	for scorer in _scorers:
		returns += scorer.returns.slice(0, _wanted)
	var controller = _scorers[0].get_parent()
	var observation: Dictionary = controller.get_obs()
	var began := Time.get_ticks_usec()
	for decision in TIMED_DECISIONS:
		controller.get_child(-1).act(observation)
	var milliseconds := (Time.get_ticks_usec() - began) / 1000.0 / TIMED_DECISIONS
	print(JSON.stringify({"returns": returns, "milliseconds": milliseconds}))
	return true
