"""What is known of a tensor's values, so that an index check need not read them."""
