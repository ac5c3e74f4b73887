"""`sparring doctor`: playing a game blindly, to say why an agent would not learn it. No torch."""
