"""The RLlib subclasses: written once, for every algorithm."""
