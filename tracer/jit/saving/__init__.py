"""Programs that leave the process, and so run with no guards and no Python to fall back on."""
