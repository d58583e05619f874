"""Lightning modules that fit the models, and their kernels."""
