"""The best machines whose w lies in the span of a few rows, the basis.

In orthonormal coordinates of that span, each machine is a linear SVM. `newton` solves them all in step, and handles
only arrays of the basis's size. `residuals` holds what belongs to each row, and lives wherever the rows do.
`stages` says which samples they work on, and when they are done.
"""
