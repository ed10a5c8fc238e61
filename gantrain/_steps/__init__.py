"""The first three steps: the model, the losses and the train ops, for each family."""
