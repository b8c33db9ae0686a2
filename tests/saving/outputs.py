"""The public outputs of a saved model.

As a script, write those of every model in a directory to the file "outputs" there.
"""

import pickle
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import skops.io
from numpydoc.docscrape import NumpyDocString

# The golden files store the outputs for these rows, so do not change them.
NEW_ROWS = pd.DataFrame(
    {
        "age": [-1.5, -0.2, 0.4, 1.1, 6.0],
        "dose": [0.3, np.nan, -1.0, 2.0, 0.0],
        "city": ["oslo", "LIMA", "rome", None, "pune"],
        "seen": pd.to_datetime([100, None, 700, 900, 1500], unit="ms"),
    }
)


def load_model(path):
    if path.suffix == ".joblib":
        return joblib.load(path)
    return skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))


def compute_outputs(model):
    """Return all predictions for `NEW_ROWS`, and the documented numeric attributes."""
    method_names = [
        name for name in dir(model) if name.split("_")[0] in ("predict", "represent")
    ]
    extra_arguments = (
        {"predict_outcomes": [[0, 2.5, 9]]} if hasattr(model, "dose_model_") else {}
    )
    outputs = {
        name: getattr(model, name)(NEW_ROWS, *extra_arguments.get(name, ()))
        for name in method_names
        if hasattr(model, name)
    }
    for entry in NumpyDocString(type(model).__doc__)["Attributes"]:
        for name in entry.name.split(", "):
            value = getattr(model, name, None)
            if isinstance(value, pd.DataFrame):
                value = value.select_dtypes("number")
            if isinstance(value, int | float | np.ndarray | pd.Series | pd.DataFrame):
                outputs[name] = value
    arrays = {name: np.asarray(value) for name, value in outputs.items()}
    return {name: array for name, array in arrays.items() if array.dtype.kind in "biuf"}


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    outputs_by_file = {
        path.name: compute_outputs(load_model(path)) for path in directory.iterdir()
    }
    (directory / "outputs").write_bytes(pickle.dumps(outputs_by_file))
