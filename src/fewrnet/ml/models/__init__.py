"""FE-WRNet, its baselines and the networks that losses use. Equation numbers refer to the paper.

Module attribute names are tensor keys in checkpoints and exported models: record a rename in `tensor_names`.
Optimizer state is stored by parameter index, so the order in which a module assigns its attributes must not change.
"""
