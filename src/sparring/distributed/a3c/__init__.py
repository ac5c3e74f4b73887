"""A3C across processes: workers that play and learn, and a coordinator that keeps the books."""
