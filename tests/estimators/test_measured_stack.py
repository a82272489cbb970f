import numpy as np
import pandas as pd

from ivnn_sysid.estimators.interval_regressor import IntervalNetworkRegressor


def test_every_third_run_is_covered_by_a_narrow_band(measured_data):
    data = pd.read_csv(measured_data / "sofc" / "stack_iv_sweeps.csv")
    X, y, test = data.filter(regex=r"^(I153|T\d+|.*_tar)$"), data["U153"].to_numpy(), data["run"] % 3 == 0
    model = IntervalNetworkRegressor(random_state=0).fit(X[~test], y[~test], data["run"][~test])
    band, y = model.predict_interval(X[test]), y[test]
    assert band.coverage(y) >= 0.9
    assert np.mean(band.width + 40 * (np.maximum(band.lower - y, 0) + np.maximum(y - band.upper, 0))) <= 2.0
