"""Statistics that know nothing of networks: ridge regression, ROC areas and paired tests."""
