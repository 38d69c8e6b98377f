import signal

# A shell ignores Ctrl-C for its background jobs, and Python then keeps that. Several tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)
