"""Cross-validated search: `axes` says what may be tried, `plan` what to try next, and `trials` tries it."""
