from sparring.engines.builtin.scene import Simulation as Simulation  # MOVED
