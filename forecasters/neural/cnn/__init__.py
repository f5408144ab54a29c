"""The 3-D convolutional network of Lopez-Martin, Le Clainche and Carro (2021), called "the paper" in this package."""
