from sparring.nets.body import SensorEncoder  # noqa # MOVED
