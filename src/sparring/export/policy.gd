extends Node
## The policy $behavior, written by Sparring $version. It needs nothing but Godot 4.
##
## Add a Node with this script as a child of each AIController, and remove the Sync node. It then plays.
## Or drive it yourself: call act() for each decision, and reset() when an episode begins.

## Physics ticks between two decisions. Keep the value that the Sync node had in training.
@export_range(1, 10, 1, "or_greater") var action_repeat := 8
## Take the most likely action instead of sampling.
@export var deterministic := false

var rng := RandomNumberGenerator.new()
var memory := _filled($memory_size, 0.0)
var _ticks := 0


func _init() -> void:
	# Decide once all else has moved in a tick, as a Sync node at the end of its scene does.
	set("process_physics_priority" if "process_physics_priority" in self else "process_priority", 1000)


func _physics_process(_delta: float) -> void:
	var controller = get_parent()
	if controller.has_method("set_action") and _ticks % action_repeat == 0:
		controller.set_heuristic("model")
		if controller.get_done():
			controller.set_done_false()
			reset()
		controller.set_action(act(controller.get_obs()))
	_ticks += 1


## Forgets the episode.
func reset() -> void:
	memory.fill(0.0)


## From what get_obs() returns to what set_action() takes. A mask has a 1 for each choice that is allowed.
@warning_ignore("unused_parameter")
func act(observation: Dictionary, mask := []) -> Dictionary:
$body


static func _filled(size: int, value: float) -> PackedFloat32Array:
	var values := PackedFloat32Array()
	values.resize(size)
	values.fill(value)
	return values


static func _flat(value) -> PackedFloat32Array:
	if typeof(value) < TYPE_ARRAY:
		return PackedFloat32Array([float(value)])
	var values := PackedFloat32Array()
	for each in value:
		if typeof(each) < TYPE_ARRAY:
			values.append(float(each))
		else:
			values.append_array(_flat(each))
	return values


static func _one_hot(number: PackedFloat32Array, size: int) -> PackedFloat32Array:
	var values := _filled(size, 0.0)
	values[int(number[0])] = 1.0
	return values


static func _floats(text: String) -> PackedFloat32Array:
	return Marshalls.base64_to_raw(text).to_float32_array()


static func _quads(values: PackedFloat32Array) -> Array[Vector4]:
	var padded := values + _filled(3, 0.0)
	var quads: Array[Vector4] = []
	for i in range(0, values.size(), 4):
		quads.append(Vector4(padded[i], padded[i + 1], padded[i + 2], padded[i + 3]))
	return quads


static func _blocks(text: String) -> Array[Projection]:
	var columns := _quads(_floats(text))
	var blocks: Array[Projection] = []
	for i in range(0, columns.size(), 4):
		blocks.append(Projection(columns[i], columns[i + 1], columns[i + 2], columns[i + 3]))
	return blocks


static func _linear(values: PackedFloat32Array, blocks: Array[Projection], bias: PackedFloat32Array) -> PackedFloat32Array:
	var quads := _quads(values)
	var outputs := bias.duplicate()
	var at := 0
	for row in range(0, bias.size(), 4):
		var total := Vector4.ZERO
		for quad in quads:
			total += blocks[at] * quad
			at += 1
		for i in mini(4, bias.size() - row):
			outputs[row + i] += total[i]
	return outputs


## The output, and then the cell. The gates come in the order input, output, forget, candidate.
static func _lstm(gates: PackedFloat32Array, cell: PackedFloat32Array) -> PackedFloat32Array:
	var size := cell.size()
	var state := _filled(2 * size, 0.0)
	for i in size:
		var kept := cell[i] / (1.0 + exp(-gates[2 * size + i]))
		state[size + i] = kept + tanh(gates[3 * size + i]) / (1.0 + exp(-gates[i]))
		state[i] = tanh(state[size + i]) / (1.0 + exp(-gates[size + i]))
	return state


static func _sum(values: PackedFloat32Array) -> PackedFloat32Array:
	var total := 0.0
	for each in values:
		total += each
	return PackedFloat32Array([total])


static func _mean(values: PackedFloat32Array) -> PackedFloat32Array:
	return PackedFloat32Array([_sum(values)[0] / values.size()])


static func _argmax(values: PackedFloat32Array) -> PackedFloat32Array:
	var best := 0
	for i in values.size():
		if values[i] > values[best]:
			best = i
	return PackedFloat32Array([best])


static func _softmax(logits: PackedFloat32Array) -> PackedFloat32Array:
	var highest := logits[int(_argmax(logits)[0])]
	var shares := logits.duplicate()
	for i in shares.size():
		shares[i] = exp(logits[i] - highest)
	var total := _sum(shares)[0]
	for i in shares.size():
		shares[i] /= total
	return shares


func _choose(logits: PackedFloat32Array) -> PackedFloat32Array:
	var shares := _softmax(logits)
	var left := rng.randf()
	for i in shares.size():
		left -= shares[i]
		if left < 0.0:
			return PackedFloat32Array([i])
	return _argmax(logits)


$weights
