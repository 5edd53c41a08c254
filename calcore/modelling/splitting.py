"""Which rows are held out, and which fold each row is in."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calcore.errors import DataRefused
from calcore.inputs import Indices

Mask = NDArray[np.bool_]


def _shuffled_strata(
    outcome: NDArray[Any], patients: Indices | None, sites: Indices | None, rng: np.random.Generator
) -> tuple[Indices, list[Indices]]:
    """Each row's patient; and the patients without and with an event, shuffled within each site."""
    patients = np.arange(outcome.size) if patients is None else patients
    count = int(patients.max(initial=-1)) + 1
    had_event = np.bincount(patients, weights=outcome, minlength=count) > 0
    order = rng.permutation(count)
    if sites is not None:
        site = np.zeros(count, dtype=np.min_scalar_type(int(sites.max(initial=0))))
        np.maximum.at(site, patients, sites.astype(site.dtype))
        order = order[np.argsort(site[order], kind="stable")]
    return patients, [order[~had_event[order]], order[had_event[order]]]


def stratified_holdout(
    outcome: NDArray[Any],
    share: float,
    *,
    patients: Indices | None = None,
    sites: Indices | None = None,
    rng: np.random.Generator,
) -> Mask:
    """Hold out a share of those with an event and of those without, spread evenly over the sites.

    `patients` numbers each row's patient from 0; all of a patient's rows go the same way.

    Examples
    --------
    >>> outcome = np.repeat([0, 1], [90, 10])
    >>> held = stratified_holdout(outcome, 0.3, rng=np.random.default_rng(1))
    >>> int(held.sum()), int(outcome[held].sum())
    (30, 3)
    """
    patients, strata = _shuffled_strata(outcome, patients, sites, rng)
    held = np.zeros(sum(map(len, strata)), dtype=bool)
    for stratum in strata:
        taken_so_far = np.floor(np.arange(stratum.size + 1) * share + 0.5)
        held[stratum] = np.diff(taken_so_far) > 0
    return held[patients]


def stratified_folds(
    outcome: NDArray[Any], folds: int, *, patients: Indices | None = None, rng: np.random.Generator
) -> Indices:
    """Deal patients into folds with equal shares of the events."""
    patients, strata = _shuffled_strata(outcome, patients, None, rng)
    return (np.argsort(np.concatenate(strata)) % folds)[patients]


def latest_holdout(night: NDArray[Any], share: float) -> Mask:
    """Hold out the latest whole nights, as near to the share as they come."""
    nights, position = np.unique(night, return_inverse=True)
    if nights.size < 2:
        raise DataRefused("A split by time needs rows from two dates or more. Split at random instead.")
    return _tail_holdout(position, share)


def site_holdout(sites: Indices, share: float, *, rng: np.random.Generator) -> Mask:
    """Hold out whole sites, drawn at random, as near to the share as they come."""
    count = int(sites.max(initial=0)) + 1
    if count < 2:
        raise DataRefused("A split by site needs rows from two sites or more. Split at random instead.")
    return _tail_holdout(rng.permutation(count)[sites], share)


def _tail_holdout(position: Indices, share: float) -> Mask:
    """Cut an ordered run of blocks in two, leaving a block or more on each side."""
    after = position.size - np.cumsum(np.bincount(position))[:-1]
    held: Mask = position > np.abs(after - share * position.size).argmin()
    return held
