"""`alias_paddle` puts this folder on `sys.path`, which `multiprocessing` hands to children."""
