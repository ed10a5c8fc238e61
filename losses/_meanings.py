"""What an argument means, in whichever loss takes it. Each docstring gets its own from here."""

_WEIGHTS = "A scalar, or a tensor that broadcasts to the unreduced values, which weights"

MEANINGS = {
    "gan_model": (
        "A model tuple, whose fields give the tensors by name. Pass as keywords only those that "
        "it lacks. The result is a scalar."
    ),
    "real_data": "x: a batch, as a tensor or a nest of tensors.",
    "generated_data": "G(z): a batch of samples, shaped like the real data.",
    "generator_inputs": "z, which the discriminator gets as its second argument.",
    "discriminator_fn": "D, called as `discriminator_fn(data, generator_inputs)`.",
    "discriminator_scope": "The discriminator's variable scope.",
    "discriminator_real_outputs": "D(x): the logits for real data, `[batch, ...]`.",
    "discriminator_gen_outputs": "D(G(z)): the logits for generated data, `[batch, ...]`.",
    "discriminator_real_classification_logits": "For real data, `[batch, classes]`.",
    "discriminator_gen_classification_logits": "For generated data, `[batch, classes]`.",
    "one_hot_labels": "The classes of both batches, `[batch, classes]`.",
    "structured_generator_inputs": "A list of InfoGAN's codes, each `[batch, ...]`.",
    "predicted_distributions": "A TensorFlow Probability distribution for each code.",
    "label_smoothing": "The share of the real label that is spread evenly over all labels.",
    "real_label": "The output that stands for real data.",
    "fake_label": "The output that stands for generated data.",
    "real_hinge": "Real data costs nothing once its logit is above this.",
    "generated_hinge": "Generated data costs nothing once its logit is below minus this.",
    "weights": f"{_WEIGHTS} them.",
    "real_weights": f"{_WEIGHTS} those of real data.",
    "generated_weights": f"{_WEIGHTS} those of generated data.",
    "scope": "The name scope of the loss's ops.",
    "loss_collection": "The graph collection that the loss is added to, or None.",
    "reduction": "A `tf.compat.v1.losses.Reduction`. The default is the mean.",
    "add_summaries": "Whether to add a summary of the loss.",
}
