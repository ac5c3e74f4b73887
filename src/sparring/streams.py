from sparring.terminal import unfailing_streams as unfailing_streams  # MOVED
