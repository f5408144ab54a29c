"""Verifying that a simulated built-in flow matches the published one, up to each processor's round-off."""

import json

import numpy as np

from bench.data.builtin import get_builtin_directory
from bench.flows.flow import Flow
from bench.support.digests import compute_digest

SIGNATURES_PATH = get_builtin_directory() / "signatures.json"
SIGNATURE_LENGTH = 160
RELATIVE_TOLERANCE = 1e-4
"""The bound on the difference between matching signatures. Processors differ by under a tenth of this."""


def compute_flow_identity(flow: Flow) -> str:
    """Return an identifier of `flow`, made of its solver's name and version and a digest of its settings."""
    settings = flow.model_dump(exclude_defaults=True)
    return f"{type(flow).__name__.lower()}-{flow.version}-{compute_digest(sorted(settings.items()))}"


def compute_signature(snapshots: np.ndarray) -> np.ndarray:
    """Return the projections of SIGNATURE_LENGTH evenly spaced `snapshots`, the last included, on a fixed pattern."""
    indices = -(-np.arange(1, SIGNATURE_LENGTH + 1) * len(snapshots) // SIGNATURE_LENGTH) - 1
    irregular_pattern = np.cos(np.arange(snapshots[0].size, dtype=float) ** 2)
    return np.nan_to_num(snapshots[indices]).reshape(SIGNATURE_LENGTH, -1) @ irregular_pattern


def verify_signature(flow: Flow, snapshots: np.ndarray) -> tuple[str, tuple[str, ...]]:
    """Compare `snapshots` with the published signature of `flow`, and return the flow's identity and any notes.

    The identity is empty unless there is a signature and it matches. A mismatch gives one note.
    """
    identity = compute_flow_identity(flow)
    expected = json.loads(SIGNATURES_PATH.read_text()).get(identity)
    if expected is None:
        return "", ()
    difference = np.linalg.norm(compute_signature(snapshots) - expected) / np.linalg.norm(expected)
    if difference < RELATIVE_TOLERANCE:
        return identity, ()
    note = f"the simulation differs from the published one by {difference:.1g}, so it is a task of its own"
    return "", (note,)
