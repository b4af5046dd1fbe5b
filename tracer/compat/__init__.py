"""Other paths to the same names, and the answers to Paddle's probes. No arithmetic."""
