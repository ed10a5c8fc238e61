"""The first three steps (model, losses and train ops), for each kind of GAN."""
