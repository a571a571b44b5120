"""Other tools on the same problems. Each driver runs in the peer's own Python, and says how to install it.

The tasks are made here, from a problem file, so a driver needs only NumPy and its peer.
"""
