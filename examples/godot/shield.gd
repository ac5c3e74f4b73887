extends AIController2D
## Sparks fly at a core, one at a time. Turn the shield to meet each, in the spark's own color, for a point.

const COLORS: Array[Color] = [Color("4cc9f0"), Color("ff5d8f"), Color("ffd166")]
const SPARKS := 10  # in an episode
const FLIGHT := 48  # ticks from the rim to the shield
const RIM := 92.0
const ORBIT := 34.0
const REACH := 0.6  # half the shield's width, in radians
const TURN := 0.1  # radians a tick, at most

var angle := 0.0
var turn := 0.0
var color := 0
var spark_angle := 0.0
var spark_color := 0
var ticks := 0
var caught: Array[bool] = []
var burst_at := Vector2.ZERO
var burst_color := Color.TRANSPARENT


func _ready() -> void:
	super()
	reset()


func get_obs() -> Dictionary:
	var bearing := wrapf(spark_angle - angle, -PI, PI)
	var obs: Array[float] = [bearing / PI, sin(bearing), cos(bearing)]
	for i in COLORS.size():
		obs.append(float(i == spark_color))
	return {"obs": obs}


func get_action_space() -> Dictionary:
	return {
		"turn": {"size": 1, "action_type": "continuous"},
		"color": {"size": COLORS.size(), "action_type": "discrete"},
	}


func set_action(action: Variant) -> void:
	turn = clampf(action["turn"][0], -1.0, 1.0)
	color = int(action["color"])


func get_reward() -> float:
	return reward


func reset() -> void:
	super()
	caught.clear()
	_launch()


func _launch() -> void:
	spark_angle = randf() * TAU
	spark_color = randi() % COLORS.size()
	ticks = 0


func _physics_process(_delta: float) -> void:
	if needs_reset:
		reset()
	angle += turn * TURN
	ticks += 1
	burst_color.a = maxf(burst_color.a - 0.05, 0.0)
	if ticks == FLIGHT:
		var hit := color == spark_color and absf(wrapf(spark_angle - angle, -PI, PI)) < REACH
		reward += float(hit)
		caught.append(hit)
		burst_at = Vector2.from_angle(spark_angle) * ORBIT if hit else Vector2.ZERO
		burst_color = COLORS[color] if hit else Color.RED
		_launch()
		if caught.size() == SPARKS:
			done = true
			reset()
	if DisplayServer.get_name() != "headless":  # Training has no window.
		queue_redraw()


func _draw() -> void:
	draw_circle(Vector2.ZERO, RIM, Color("161b2e"))
	draw_arc(Vector2.ZERO, RIM, 0.0, TAU, 64, Color("2c3557"), 1.5, true)
	draw_arc(Vector2.ZERO, ORBIT, 0.0, TAU, 48, Color("2c3557"), 1.0, true)
	for i in SPARKS:  # The core is the scoreboard.
		var shade := Color("2c3557") if i >= caught.size() else Color.WHITE if caught[i] else Color.RED
		var start := TAU * i / SPARKS - PI / 2
		draw_arc(Vector2.ZERO, 13.0, start, start + 0.45, 4, shade, 5.0, true)
	draw_arc(Vector2.ZERO, ORBIT, angle - REACH, angle + REACH, 16, COLORS[color], 5.0, true)
	var heading := Vector2.from_angle(spark_angle)
	var distance := lerpf(RIM, ORBIT, float(ticks) / FLIGHT)
	for i in 6:
		var at := heading * minf(distance + 4.0 * i, RIM)
		draw_circle(at, 5.0 - 0.7 * i, Color(COLORS[spark_color], 1.0 - i / 6.0))
	for i in 8:
		var ray := Vector2.from_angle(TAU * i / 8) * lerpf(24.0, 6.0, burst_color.a)
		draw_line(burst_at + 0.7 * ray, burst_at + ray, burst_color, 2.0)
