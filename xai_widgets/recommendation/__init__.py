"""`recommend`: races the methods that suit a model, and says which to use."""
