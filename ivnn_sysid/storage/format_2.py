"""Read the records of format 2. All carries over but a predictor's band, which is calibrated again."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from .building import build
from .uncalibrated import Fields, Uncalibrated, ensemble_of, predictor_with, stability_of

# Fields that format 2 did not name as their attributes.
_POINT_MODEL = {"channels": "channels_", "forecaster": "_forecaster", "fitted_white_box": "white_box_"}
RENAMED = {
    **dict.fromkeys(
        ("neural_narx", "state_space_model", "gaussian_process_narx", "white_box", "grey_box"), _POINT_MODEL
    ),
    **{name: {"equations": "copy"} for name in ("stepper", "compiled_stepper")},
    "forecaster": {"response_time": "time"},
    "power_predictor": {name: f"{name}_" for name in ("voltage", "correction", "current_column")},
    "interval_network_regressor": {
        **{name: f"{name}_" for name in ("input_offset", "output_names", "input_units", "output_units")},
        **{name: f"_{name}" for name in ("constant_inputs", "seen_inputs", "seen_outputs", "adaptation")},
        "flat": "_one_dimensional",
        "input_names": "feature_names_in_",
        "sample_time": "dt_",
        "band": "model_",
    },
}


def convert(name: str, fields: Fields) -> Any:
    fields = {RENAMED.get(name, {}).get(field, field): value for field, value in fields.items()}
    match name:
        case "envelope":
            return SimpleNamespace(**fields)
        case "ensemble":
            if fields["optimism"] is not None:
                fields["optimism"] = np.tile(fields["optimism"], (len(fields["members"]), 1))
            return ensemble_of(fields)
        case "forecaster":
            fields["stability"] = stability_of(fields.pop("settles"), fields["time"], fields.pop("growth"))
            fields["free_run"] = "corrected model" if fields.pop("own_free_run") else "middle"
        case "band":
            forecaster = fields["forecaster"]
            kept = {field: fields[field] for field in ("data", "updates", "absorbed", "limits")}
            return Uncalibrated(forecaster, corrected=forecaster.correction is not None, **kept)
        case "interval_predictor" if "band" in fields:
            return predictor_with(
                fields["band"], fields, fields["channels"], fields["fitted_model"], fields["recipe"]
            )
    return build(name, fields)
