"""The mathematics: tensors in, numbers out."""
