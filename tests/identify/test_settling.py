import numpy as np
import pytest

from ivnn_sysid.identify.finalists import steps_within_runs
from ivnn_sysid.identify.settling import settled_weights


@pytest.mark.parametrize(
    ("behind", "plant_share", "expected"),
    [(0.1, 0.4, [0, 1]), (1.0, 0.4, [0.9, 0.1]), (0.1, 0.6, [0.9, 0.1])],
)
def test_a_settling_candidate_rules_out_an_integrator_only_if_it_fits_as_well_and_the_posterior_has_lost(
    behind, plant_share, expected
):
    weights = settled_weights(
        np.array([0.9, 0.1]),
        losses=np.array([[0, behind], [0, behind]]),
        relative_lengths=np.array([0.0, 100]),
        linear=np.array([False, True]),
        integrator=np.array([False, False]),
        one_step=False,
        plant_share=plant_share,
    )
    assert weights == pytest.approx(expected)


def test_the_jump_to_another_experiment_or_block_is_no_step_of_a_drifting_error():
    errors = np.array([[0, 1, np.nan, 3, 50, 54, -20, -15]]).T
    experiments, blocks = np.repeat([0, 1], 4), np.repeat([0, 1], [6, 2])
    assert steps_within_runs(errors, experiments, blocks).ravel().tolist() == [1, 2, 4, 5]
