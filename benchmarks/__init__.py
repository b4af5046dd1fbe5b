"""Speed, measured as ratios against peers that take turns in one run."""
