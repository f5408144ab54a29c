"""Detection and treatment of missing values, outliers and round-off, so that they do not decide a ranking."""
