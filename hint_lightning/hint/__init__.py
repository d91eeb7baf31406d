"""HINT: hierarchical neuron concept explanations (Wang, Lee and Qi, CVPR 2022)."""
