"""Stand-ins for svm-train, svm-predict and svm-scale.

Scripts start these hundreds of times, so each imports only what it needs, and only once its arguments are sound.
"""
