"""Model families. Each builds its own tuple from the parts of the plain GAN."""
