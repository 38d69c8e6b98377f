"""From rows and targets to a model: pairs of classes, probabilities, and the choice of solver."""
