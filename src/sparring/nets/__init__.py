"""Networks: encoders, memory, action heads, the policy and critics."""
