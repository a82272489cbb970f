"""Read the records of format 2. All carries over but a predictor's band, which is calibrated again."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from .building import build
from .uncalibrated import Fields, Uncalibrated, predictor_with


def convert(name: str, fields: Fields) -> Any:
    match name:
        case "envelope":
            return SimpleNamespace(**fields)
        case "ensemble":
            fields = fields | {"posterior": None}
            if fields["optimism"] is not None:
                fields["optimism"] = np.tile(fields["optimism"], (len(fields["members"]), 1))
        case "forecaster":
            fields = fields | {"corrects_center": True}
        case "band":
            forecaster = fields["forecaster"]
            kept = {field: fields[field] for field in ("data", "updates", "absorbed", "limits")}
            return Uncalibrated(forecaster, corrected=forecaster.correction is not None, **kept)
        case "interval_predictor" if "band" in fields:
            return predictor_with(
                fields["band"], fields, fields["channels"], fields["fitted_model"], fields["recipe"]
            )
    return build(name, fields)
