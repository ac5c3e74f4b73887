from sparring.engines.unity.messages import PROTOCOL_VERSION  # noqa: F401  # MOVED
