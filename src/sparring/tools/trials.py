from sparring.tools.scores import Score as Score  # MOVED
