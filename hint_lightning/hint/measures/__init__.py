"""What is measured in a layer: readability, classifiers, Shapley values, reliance, ablation and boxes."""
