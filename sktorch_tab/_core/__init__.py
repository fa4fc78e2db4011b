"""What the estimators of all kinds of data share: parameters, fitting and the fitted model."""
