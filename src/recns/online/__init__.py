"""Events that arrive while a model is served: their storage, and their effect on the model."""
