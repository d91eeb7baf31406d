import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier

from hint_lightning.hint.measures import classifiers
from tests.hint.test_shapley import moments, problem

X, Y = problem(12, concepts=3)
GRAM, TARGETS = moments(X, Y)
WEIGHTS = torch.rand(len(X), generator=torch.Generator().manual_seed(0), dtype=torch.float64) + 0.5
FACTOR = torch.linalg.cholesky(classifiers.with_ridge(GRAM))


@pytest.mark.parametrize("concept", range(3))
def test_least_squares_is_ridge_regression_scaled_to_the_discriminant(concept):
    prevalence = torch.tensor(Y.mean(0))
    weights = classifiers.least_squares(FACTOR, TARGETS, prevalence).weights[:, concept].numpy()
    ridge = Ridge(alpha=classifiers.RIDGE * len(X)).fit(X, Y[:, concept]).coef_
    np.testing.assert_allclose(weights / np.linalg.norm(weights), ridge / np.linalg.norm(ridge), atol=1e-9)
    logits = classifiers.least_squares(torch.linalg.cholesky(GRAM), TARGETS, prevalence)(torch.tensor(X))
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(X, Y[:, concept]).decision_function(X)
    np.testing.assert_allclose(logits[:, concept], expected, atol=1e-7)


def test_logistic_regression_matches_scikit_learn_for_all_concepts_at_once():
    found = classifiers.logistic(torch.tensor(X), torch.tensor(Y).bool(), WEIGHTS, FACTOR)
    for concept in range(3):
        reference = LogisticRegression(C=1 / classifiers.LOGISTIC_PENALTY / float(WEIGHTS.sum()), tol=1e-10)
        reference.fit(X, Y[:, concept], sample_weight=WEIGHTS.numpy())
        np.testing.assert_allclose(found.weights[:, concept], reference.coef_[0], atol=5e-3)
        np.testing.assert_allclose(found.bias[concept], reference.intercept_[0], atol=5e-3)


def test_an_estimator_is_fitted_per_concept_and_left_untouched():
    tree, targets = DecisionTreeClassifier(max_depth=2), torch.tensor(Y).bool()
    targets[:, 2] = False
    logits = classifiers.fit_to_rows(tree, torch.tensor(X), targets, WEIGHTS, FACTOR, seed=0)(torch.tensor(X))
    expected = DecisionTreeClassifier(max_depth=2, random_state=0).fit(X, Y[:, 1], WEIGHTS.numpy()).predict(X)
    np.testing.assert_array_equal(logits[:, 1] > 0, expected)
    assert logits[:, 2].isnan().all()
    assert not hasattr(tree, "tree_")
