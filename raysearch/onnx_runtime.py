"""The one place that starts ONNX Runtime, which sends telemetry unless it is told not to before its import."""

import os
from pathlib import Path
from typing import Any

from raysearch.optional_dependencies import require_predict_extra


def onnx_session(model: Path) -> Any:
    """Load an ONNX model for the CPU. A call uses one thread, so several clips can be run in threads of their own."""
    require_predict_extra()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # only errors
    return onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
