"""Which columns become fields, and how their values are encoded."""
