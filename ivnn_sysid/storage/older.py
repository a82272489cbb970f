"""Records of earlier formats, brought to the present one."""

from typing import Any

# Each is None for a model of format 1.
_ADDED_IN_2 = {
    "channels": ("groups_name", "input_units", "output_units", "seen_inputs", "seen_outputs"),
    "interval_network_regressor": ("input_units_", "output_units_", "_seen_inputs", "_seen_outputs"),
    "recipe": ("input_dtypes",),
}


def upgraded(records: list[dict[str, Any]], version: int) -> list[dict[str, Any]]:
    if version > 1:
        return records
    return [
        record | {"fields": dict.fromkeys(_ADDED_IN_2.get(record["kind"], ())) | record["fields"]}
        for record in records
    ]
