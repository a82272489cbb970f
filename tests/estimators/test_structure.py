import pytest

from ivnn_sysid.systems.one_step import OneStepSimulator
from ivnn_sysid.systems.structure import Structure


@pytest.mark.parametrize("cell", [(1, 0), (0, -1), (1, -1), (2, 1), (-1, 1)])
def test_a_cell_that_is_not_written_yet_reaches_no_kernel(cell):
    with pytest.raises(ValueError, match="out of range"):
        Structure(1, 1, ((0, 0), cell))
    with pytest.raises(ValueError, match="out of range"):
        OneStepSimulator(sum, ((0, 0), cell), 1, 1, "")


@pytest.mark.parametrize(
    "form", [{"products": ((0, 2),)}, {"products": ((-1, 0),)}, {"hidden": 1, "seen": 3}]
)
def test_an_index_past_the_lagged_values_reaches_no_kernel(form):
    with pytest.raises(ValueError, match="2 lagged values"):
        Structure(1, 1, ((0, 0), (1, 1)), **form)
