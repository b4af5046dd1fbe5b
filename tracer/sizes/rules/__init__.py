"""How each primitive runs at a capacity."""
